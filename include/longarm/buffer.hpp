#pragma once

#include <longarm/bytes.hpp>
#include <longarm/export.hpp>
#include <memory>

namespace longarm {

namespace detail {
class Pin;
struct Internal;
}  // namespace detail

/// Pinned memory, which transfers use without a copy.
///
/// Copies and slices share the memory. It stays pinned while any of them, or an operation, holds it.
/// A buffer may be used and dropped on any thread.
class LONGARM_API Buffer {
 public:
  Buffer() = default;

  [[nodiscard]] Bytes bytes() const { return pin_ ? bytes_ : Bytes(); }
  [[nodiscard]] std::byte* data() const { return bytes().data(); }
  [[nodiscard]] std::size_t size() const { return bytes().size(); }
  [[nodiscard]] bool empty() const { return size() == 0; }
  [[nodiscard]] std::byte* begin() const { return data(); }
  [[nodiscard]] std::byte* end() const { return data() + size(); }

  /// A part of this buffer. Throws `out_of_range` if it would go past the end.
  [[nodiscard]] Buffer slice(std::size_t offset, std::size_t length) const;

 private:
  friend struct detail::Internal;
  Buffer(std::shared_ptr<detail::Pin> pin, Bytes bytes) : pin_(std::move(pin)), bytes_(bytes) {}

  std::shared_ptr<detail::Pin> pin_;
  Bytes bytes_;
};

}  // namespace longarm
