#pragma once
// The process's GPUs, and how a pointer names one.
//
// A pointer to GPU memory has its top bit set, a place's number in bits 48 to 61, and CUDA's address below. A place is
// a GPU and a stream. The first places are the GPUs with no stream to wait for: such a pointer is "settled", and all
// that the library keeps, pins or tells a peer is settled. So GPU memory passes through every layer as plain bytes.

#include <functional>
#include <longarm/gpu.hpp>
#include <memory>
#include <mutex>
#include <optional>

#include <set>
#include "base/topology.hpp"
#include "memory/gpu/cuda.hpp"

namespace longarm::memory {

/// While any thread captures a CUDA graph, the driver refuses every other's waits and queries, and spoils the graph.
/// For as long as this lives, the calling thread is exempt. That is safe, since the library's streams are its own.
class RelaxedCapture {
 public:
  RelaxedCapture() { exchange(); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { exchange(); }

 private:
  void exchange() { cuda::check_teardown(driver_.cuThreadExchangeStreamCaptureMode(&mode_), "set a capture mode"); }

  const cuda::Driver& driver_ = cuda::driver();
  int mode_ = cuda::relaxed_capture;
};

/// One GPU, in its primary context, which is the one that CUDA's runtime and the frameworks use. It lasts as long as
/// the process. Thread-safe.
class Gpu {
 public:
  /// Makes the GPU's context the calling thread's for as long as it lives.
  class Current {
   public:
    explicit Current(Gpu& gpu) : Current(gpu.context()) {}
    explicit Current(cuda::Context context);
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();

   private:
    RelaxedCapture relaxed_;
  };

  /// Throws `no_device`.
  static Gpu& numbered(unsigned number);
  /// Null if this process can't see it.
  static Gpu* with_uuid(const cuda::Uuid& uuid);
  /// For a pointer that is on a GPU.
  static Gpu& of(const void* pointer);

  explicit Gpu(unsigned number);

  [[nodiscard]] unsigned number() const { return info_.number; }
  [[nodiscard]] const GpuInfo& info() const { return info_; }
  [[nodiscard]] const cuda::Uuid& uuid() const { return uuid_; }
  [[nodiscard]] const DevicePlace& place() const { return place_; }
  /// Settled bytes at one of CUDA's addresses.
  [[nodiscard]] Bytes bytes_at(cuda::Address address, std::size_t size) const;

  /// One of the library's few streams, in turn. None waits for a stream of the program's.
  cuda::Stream next_stream();
  /// Lets this GPU's copies reach another's memory directly, if the hardware can. Otherwise they pass through the host.
  void reach(Gpu& other);

  /// Whether `flush_card_writes` can make what a card has written visible to kernels.
  [[nodiscard]] bool can_flush_card_writes() const { return card_writes_ != CardWrites::unordered; }
  void flush_card_writes();

  /// Zeroed memory, which the pointer owns. Throws `device_limit`.
  std::shared_ptr<std::byte> allocate(std::size_t size);
  /// For a destructor: runs a driver call in the GPU's context, and logs a failure. In a forked child it does nothing.
  void tear_down(const char* action, const std::function<cuda::Status(const cuda::Driver&)>& call) noexcept;

 private:
  enum class CardWrites : std::uint8_t { ordered, need_flush, unordered };

  cuda::Context context();

  GpuInfo info_;
  CardWrites card_writes_ = CardWrites::unordered;
  int device_ = 0;
  cuda::Uuid uuid_{};
  DevicePlace place_;
  std::mutex mutex_;
  cuda::Context context_ = nullptr;  // Made on first use, since it takes hundreds of megabytes.
  std::array<cuda::Stream, 4> streams_{};
  std::size_t streams_given_ = 0;
  std::set<const Gpu*> reached_;
};

/// CUDA's address for a pointer of either kind.
cuda::Address cuda_address(const void* pointer);
/// The program's stream that a pointer names, if it is on a GPU and isn't settled.
std::optional<cuda::Stream> stream_of(const void* pointer);
/// What `stream_of` gives once more streams have been named than a pointer can number. It stands for all of them.
inline cuda::Stream every_stream() { return reinterpret_cast<cuda::Stream>(UINTPTR_MAX); }
/// Makes CUDA's blocking copies into this memory's allocation return only when their bytes have landed, where a card or
/// a stream of the library's would see them.
void synchronise_blocking_copies(ConstBytes bytes);
/// The same bytes of a GPU, on CUDA's default stream.
Bytes on_default_stream(ConstBytes bytes);
/// The same bytes, with no stream. Host memory stays as it is.
Bytes settled(ConstBytes bytes);

}  // namespace longarm::memory
