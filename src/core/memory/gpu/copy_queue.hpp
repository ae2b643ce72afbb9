#pragma once

#include "memory/gpu/gpu.hpp"

namespace longarm::memory {

/// Copies that GPUs carry out while the thread goes on. When the destructor returns, none is running.
class CopyQueue {
 public:
  CopyQueue() = default;
  CopyQueue(const CopyQueue&) = delete;
  CopyQueue& operator=(const CopyQueue&) = delete;
  ~CopyQueue();

  /// At least one side is on a GPU, and settled. Host memory is pinned, and short copies all use one piece of it.
  /// The copy may not start before `flush`.
  void add(std::byte* to, const std::byte* from, std::size_t size);
  void flush();
  // These two flush, and throw if a copy has failed.
  bool done();
  void wait();

 private:
  struct Rows {
    std::byte* to = nullptr;
    const std::byte* from = nullptr;
    std::size_t size = 0;
    std::size_t count = 0;
    std::size_t to_pitch = 0;
    std::size_t from_pitch = 0;
  };
  /// One of the driver's allocations. A single copy can't cross its edges.
  struct Allocation {
    bool holds(const std::byte* first, const std::byte* last, std::size_t size);

    cuda::Address begin = 0;
    std::size_t length = 0;
  };

  bool extend(std::byte* to, const std::byte* from, std::size_t size);
  cuda::Stream stream_on(Gpu& gpu);
  bool settle(bool waiting);

  Rows rows_;
  Allocation target_;
  Allocation source_;
  std::vector<std::pair<Gpu*, cuda::Stream>> busy_;
};

}  // namespace longarm::memory
