#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>

namespace longarm {

class Buffer;

namespace detail {
template <class Range>
using ElementOf = std::remove_pointer_t<decltype(std::data(std::declval<Range&>()))>;

template <class Range>
concept PlainData = requires(Range& range) {
  std::data(range);
  std::size(range);
} && std::is_trivially_copyable_v<ElementOf<Range>>;

template <class>
inline constexpr bool is_std_array = false;
template <class T, std::size_t size>
inline constexpr bool is_std_array<std::array<T, size>> = true;

/// A container whose bytes go at the end of the statement, as opposed to a view of bytes that lie elsewhere.
template <class Range>
concept TemporaryData =
    PlainData<Range> && !std::is_lvalue_reference_v<Range> && !std::is_same_v<std::remove_cv_t<Range>, Buffer> &&
    (!std::is_trivially_destructible_v<Range> || std::is_array_v<Range> || is_std_array<std::remove_cv_t<Range>>);
}  // namespace detail

/// A view of writable bytes. Any contiguous container of plain data converts to it.
class Bytes : public std::span<std::byte> {
 public:
  Bytes() = default;
  Bytes(void* start, std::size_t size) : span(static_cast<std::byte*>(start), size) {}
  template <detail::PlainData Range>
    requires(!std::is_const_v<detail::ElementOf<Range>>)
  Bytes(Range&& range) : Bytes(std::data(range), std::size(range) * sizeof(*std::data(range))) {}
};

/// A view of bytes. Any contiguous container of plain data converts to it.
class ConstBytes : public std::span<const std::byte> {
 public:
  ConstBytes() = default;
  ConstBytes(const void* start, std::size_t size) : span(static_cast<const std::byte*>(start), size) {}
  /// An array of `const char` is taken for a string literal, and loses its final NUL.
  template <detail::PlainData Range>
  ConstBytes(Range&& range) : ConstBytes(std::data(range), std::size(range) * sizeof(*std::data(range))) {
    if constexpr (std::is_array_v<std::remove_reference_t<Range>> &&
                  std::is_same_v<detail::ElementOf<Range>, const char>) {
      if (back() == std::byte{0}) span::operator=(first(size() - 1));
    }
  }

  /// The same bytes, as characters.
  [[nodiscard]] std::string_view text() const { return {reinterpret_cast<const char*>(data()), size()}; }
};

inline namespace literals {
using namespace std::chrono_literals;
constexpr std::uint64_t operator""_KiB(unsigned long long count) { return count << 10U; }
constexpr std::uint64_t operator""_MiB(unsigned long long count) { return count << 20U; }
constexpr std::uint64_t operator""_GiB(unsigned long long count) { return count << 30U; }
}  // namespace literals

}  // namespace longarm
