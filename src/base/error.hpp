#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <longarm/error.hpp>
#include <string_view>

namespace longarm {

template <class... Args>
[[nodiscard]] Error make_error(Errc code, fmt::format_string<Args...> format, Args&&... args) {
  return {code, fmt::vformat(format, fmt::make_format_args(args...))};
}

template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Errc code, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(code, fmt::vformat(format, fmt::make_format_args(args...)));
}

/// What `strerror` says.
std::string describe_errno(int number);

/// "cannot <action>: <reason>", with the Errc and the remedy that fit the errno.
[[nodiscard]] Error errno_error(std::string_view action, int number = errno);

/// Returns a system call's result, or throws `errno_error(action)` if it is negative.
template <class T>
T check(T result, std::string_view action) {
  if (result < 0) throw errno_error(action);
  return result;
}

/// The exception that is being handled, as an `Error`. `thrower` is for the message of one that isn't ours.
Error current_error(std::string_view thrower);

}  // namespace longarm
