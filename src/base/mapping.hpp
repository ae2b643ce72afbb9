#pragma once

#include <longarm/bytes.hpp>
#include <utility>

namespace longarm {

/// Owns mapped memory. One of size 0 maps nothing.
class Mapping {
 public:
  Mapping() = default;
  /// Zeroed private memory, on huge pages where the host offers them and the size fills one.
  static Mapping anonymous(std::size_t size);
  /// The start of a file, shared with others who map it.
  static Mapping shared(int fd, std::size_t size, bool writable);

  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, Bytes())) {}
  Mapping& operator=(Mapping&& other) noexcept {
    Mapping dropped(std::move(other));
    std::swap(bytes_, dropped.bytes_);
    return *this;
  }
  ~Mapping();

  [[nodiscard]] Bytes bytes() const { return bytes_; }
  /// For memory that is about to be unmapped: lets go of its pages a few at a time. Unmapping them all at once would
  /// hold the process's address space, and so any thread that maps or faults, for 40 ms a GiB.
  void drop_pages() const noexcept;

 private:
  Mapping(std::size_t size, int protection, int flags, int fd);

  Bytes bytes_;
};

}  // namespace longarm
