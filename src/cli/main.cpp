#include <algorithm>
#include <csignal>

#include "base/log.hpp"
#include "cli/commands.hpp"
#include "cli/output/logging.hpp"
#include "cli/output/reports.hpp"
#include "cli/output/terminal.hpp"
#include "cli/process.hpp"

namespace longarm::cli {
namespace {

int report_failure(const Error& error, bool json) {
  say(error.what());
  try {
    if (json) print(as_json(error));
  } catch (const Error&) {
    // Standard output is broken, which may be the failure itself.
  }
  return error.errc() == Errc::invalid_argument ? 2 : 1;
}

int run_command(const std::vector<std::string>& words) {
  const auto options_end = std::ranges::find(words, "--");
  bool json = std::find(words.begin(), options_end, "--json") != options_end;  // Until they have been parsed.
  try {
    reserve_standard_descriptors();
    end_on_signals_in_a_container();
    std::signal(SIGXFSZ, SIG_IGN);  // So that `ulimit -f` is an error with a message.
    const auto [run, arguments] = parse_command_line(words);
    if (run == nullptr) return 0;
    json = arguments.json;
    start_logging(arguments.log_level, run == run_serve && !arguments.check ? LogStyle::dated : LogStyle::plain);
    for (const std::string& warning : arguments.warnings) log(LogLevel::warning, "{}", warning);
    run(arguments);
    return 0;
  } catch (const Reported& error) {
    return report_failure(error, false);
  } catch (const Error& error) {
    return report_failure(error, json);
  } catch (const std::exception& error) {
    return report_failure({Errc::system, error.what()}, json);
  }
}

}  // namespace
}  // namespace longarm::cli

int main(int count, char** words) { return longarm::cli::run_command({words + std::min(count, 1), words + count}); }
