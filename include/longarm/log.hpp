#pragma once

#include <functional>
#include <longarm/export.hpp>
#include <string_view>

namespace longarm {

enum class LogLevel { debug, info, warning, error };

/// Takes one event: a single line of printable UTF-8. Called from any thread, never from two at once.
/// It must not call back into the library.
using LogSink = std::function<void(LogLevel, std::string_view)>;

/// Sends the process's events of `threshold` and above to `sink`. With no sink, nothing is logged.
/// Each kind of event is limited to 20 lines in 10 seconds.
LONGARM_API void set_log_sink(LogSink sink, LogLevel threshold = LogLevel::info);

}  // namespace longarm
