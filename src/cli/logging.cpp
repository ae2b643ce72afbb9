#include "cli/logging.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>

namespace longarm::cli {

void start_logging(LogLevel threshold, LogStyle style) {
  // The library calls the sink from one thread at a time.
  auto logger = std::make_shared<spdlog::logger>("longarm", std::make_shared<spdlog::sinks::stderr_sink_st>());
  logger->set_level(spdlog::level::debug);
  logger->set_pattern(style == LogStyle::dated ? "%Y-%m-%dT%H:%M:%S.%eZ %l: %v" : "longarm: %v",
                      spdlog::pattern_time_type::utc);
  set_log_sink(
      [logger](LogLevel level, std::string_view line) {
        constexpr std::array levels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn, spdlog::level::err};
        logger->log(levels.at(static_cast<std::size_t>(level)), spdlog::string_view_t(line));
      },
      threshold);
}

}  // namespace longarm::cli
