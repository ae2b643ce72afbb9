#pragma once
// Little-endian fields, written with no overrun and read with no trust.

#include <algorithm>
#include <bit>
#include <cstring>
#include <longarm/bytes.hpp>
#include <string>
#include <utility>

#include <longarm/status.hpp>
#include "base/error.hpp"

namespace longarm::wire {

template <class T>
concept Field = std::is_unsigned_v<T> || std::is_enum_v<T>;

inline void copy_field(void* to, const void* from, std::size_t size) {
  std::memcpy(to, from, size);
  if constexpr (std::endian::native == std::endian::big) {
    std::reverse(static_cast<char*>(to), static_cast<char*>(to) + size);
  }
}

inline std::uint64_t to_wire(WallTime time) { return static_cast<std::uint64_t>(time.time_since_epoch().count()); }
/// Any number gives a time that calendars can show.
inline WallTime wall_time(std::uint64_t field) { return WallTime(std::chrono::microseconds(field % (1ULL << 53U))); }

/// Fills fixed space. Running out of it is a fault in the caller, and throws.
class Writer {
 public:
  explicit Writer(Bytes space) : space_(space) {}

  template <Field... T>
  void put(T... fields) {
    std::byte* at = take((sizeof(T) + ...));
    ((copy_field(at, &fields, sizeof fields), at += sizeof fields), ...);
  }
  void put_bytes(ConstBytes bytes) {
    if (!bytes.empty()) std::memcpy(take(bytes.size()), bytes.data(), bytes.size());
  }
  /// Bytes behind their 16-bit length.
  void put_sized(ConstBytes bytes) {
    put(static_cast<std::uint16_t>(bytes.size()));
    put_bytes(bytes);
  }

  [[nodiscard]] Bytes written() const { return space_.first(used_); }

 private:
  std::byte* take(std::size_t size) {
    if (size > space_.size() - used_) fail(Errc::too_large, "a message doesn't fit in {} bytes", space_.size());
    return space_.data() + std::exchange(used_, used_ + size);
  }

  Bytes space_;
  std::size_t used_ = 0;
};

void append(std::string& bytes, Field auto... fields) {
  const std::size_t start = bytes.size();
  bytes.resize(start + (sizeof fields + ...));
  Writer(Bytes(bytes).subspan(start)).put(fields...);
}

/// As `Writer::put_sized`.
inline void append_text(std::string& bytes, std::string_view text) {
  append(bytes, static_cast<std::uint16_t>(text.size()));
  bytes += text;
}

/// Throws `protocol` when the bytes run out. Bytes left over are ignored.
class Reader {
 public:
  explicit Reader(ConstBytes bytes) : rest_(bytes) {}

  template <Field T>
  T get() {
    return load<T>(get_bytes(sizeof(T)).data());
  }
  template <Field... T>
  void get_into(T&... fields) {
    const std::byte* at = get_bytes((sizeof(T) + ...)).data();
    ((fields = load<T>(at), at += sizeof(T)), ...);
  }
  ConstBytes get_bytes(std::uint64_t size) {
    if (size > rest_.size()) fail(Errc::protocol, "a message is {} bytes too short", size - rest_.size());
    const ConstBytes taken = rest_.first(size);
    rest_ = rest_.subspan(size);
    return taken;
  }
  ConstBytes get_sized() { return get_bytes(get<std::uint16_t>()); }

  [[nodiscard]] bool empty() const { return rest_.empty(); }

 private:
  template <Field T>
  static T load(const std::byte* at) {
    if constexpr (std::is_same_v<T, bool>) {
      return *at != std::byte{0};
    } else {
      T field{};
      copy_field(&field, at, sizeof field);
      return field;
    }
  }

  ConstBytes rest_;
};

}  // namespace longarm::wire
