#include "cli/output/logging.hpp"

#include <spdlog/details/log_msg.h>
#include <spdlog/pattern_formatter.h>

#include <array>
#include <memory>

#include "base/descriptor.hpp"

namespace longarm::cli {

void start_logging(LogLevel threshold, LogStyle style) {
  const auto formatter = std::make_shared<spdlog::pattern_formatter>(
      style == LogStyle::dated ? "%Y-%m-%dT%H:%M:%S.%eZ %l: %v" : "longarm: %v", spdlog::pattern_time_type::utc);
  set_log_sink(
      [formatter](LogLevel level, std::string_view line) {
        constexpr std::array levels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn, spdlog::level::err};
        spdlog::memory_buf_t text;
        formatter->format({"longarm", levels.at(static_cast<std::size_t>(level)), spdlog::string_view_t(line)}, text);
        // Not through stdio: a write that is stuck in a full pipe would hold the stream's lock, which `exit` may want.
        write_all(STDERR_FILENO, {text.data(), text.size()}, "standard error");
      },
      threshold);
}

}  // namespace longarm::cli
