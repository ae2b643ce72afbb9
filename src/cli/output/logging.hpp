#pragma once

#include <longarm/log.hpp>

namespace longarm::cli {

enum class LogStyle { plain, dated };

/// Sends the library's events, and the command's, to standard error.
void start_logging(LogLevel threshold, LogStyle style);

}  // namespace longarm::cli
