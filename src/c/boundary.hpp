#pragma once
// What every function of the C interface does at its edge: check the arguments, and let no exception out.

#include <longarm/longarm.h>

#include <algorithm>
#include <cstring>
#include <longarm/options.hpp>

#include "base/error.hpp"

namespace longarm::c {

/// Keeps the exception that is being handled as this thread's last error.
longarm_errc note_exception() noexcept;

template <class Body>
longarm_errc guarded(Body body) noexcept {
  try {
    body();
    return LONGARM_OK;
  } catch (...) {
    return note_exception();
  }
}

template <class Pointer>
Pointer required(Pointer pointer, const char* name) {
  if (pointer == nullptr) fail(Errc::invalid_argument, "{} is NULL", name);
  return pointer;
}

/// Sets `*place` to a new handle that holds what `make` returns, or to null.
template <class Handle, class Make>
longarm_errc give(Handle** place, Make make) noexcept {
  return guarded([&] {
    *required(place, "the place for the new handle") = nullptr;
    *place = new Handle{make()};  // NOLINT(bugprone-unhandled-exception-at-new): `guarded` handles it.
  });
}

inline Bytes to_bytes(void* data, std::size_t size, const char* name) {
  return size == 0 ? Bytes() : Bytes(required(data, name), size);
}

inline ConstBytes to_bytes(const void* data, std::size_t size, const char* name) {
  return size == 0 ? ConstBytes() : ConstBytes(required(data, name), size);
}

inline std::string or_empty(const char* text) { return text != nullptr ? text : ""; }

Duration to_duration(std::uint64_t milliseconds);
inline WaitOptions to_wait(std::uint64_t timeout_ms) {
  return timeout_ms == 0 ? WaitOptions() : WaitOptions{to_duration(timeout_ms)};
}

std::optional<Transport> to_transport(const char* name);
void check_flags(std::uint64_t flags, std::uint64_t known);

/// Copies a structure that starts with its size into `known`, which is zeroed. That of an older program is shorter.
/// That of a newer one is longer, and is refused only if it sets something that this release doesn't have.
void copy_sized(const void* given, Bytes known, const char* type);

template <class Options>
Options read_options(const Options* given, const char* type) {
  Options known{};
  if (given != nullptr) copy_sized(given, {&known, sizeof known}, type);
  return known;
}

}  // namespace longarm::c
