#pragma once

#include <functional>
#include <longarm/export.hpp>
#include <string_view>

namespace longarm {

enum class LogLevel { debug, info, warning, error };

/// Takes one event: a single line of printable UTF-8. It is called in order, on a thread that does nothing else, so
/// it may block: up to 1,024 events wait for it, and it is told how many more were dropped.
/// It must not call back into the library.
using LogSink = std::function<void(LogLevel, std::string_view)>;

/// Sends the process's events of `threshold` and above to `sink`. With no sink, nothing is logged.
/// Each kind of event is limited to 20 lines in 10 seconds.
///
/// The sink that is replaced first gets the events that wait for it, as does the last one at `exit`. That takes at most
/// 4 s. When this returns, the old sink is destroyed, unless it is stuck in a call: then that call is its last.
LONGARM_API void set_log_sink(LogSink sink, LogLevel threshold = LogLevel::info);

}  // namespace longarm
