#pragma once

#include <fmt/core.h>

#include <longarm/log.hpp>

namespace longarm {

bool log_enabled(LogLevel level) noexcept;
void write_log(LogLevel level, fmt::string_view format, fmt::format_args args) noexcept;

/// Waits until the sink has had every event so far: for at most 2 s, and not at all for a sink that is stuck.
/// Never call it on a server thread.
void flush_log() noexcept;

/// Logs one event, without waiting for the sink. The format string is its kind, by which it is rate-limited; the line
/// is made printable.
template <class... Args>
void log(LogLevel level, fmt::format_string<Args...> format, Args&&... args) noexcept {
  if (log_enabled(level)) write_log(level, format, fmt::make_format_args(args...));
}

}  // namespace longarm
