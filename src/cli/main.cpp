#include <csignal>
#include <longarm/error.hpp>

#include "base/log.hpp"
#include "cli/commands.hpp"
#include "cli/logging.hpp"
#include "cli/process.hpp"
#include "cli/terminal.hpp"

int main(int count, char** words) {
  using namespace longarm;
  using namespace longarm::cli;
  try {
    reserve_standard_descriptors();
    end_on_signals_in_a_container();
    std::signal(SIGXFSZ, SIG_IGN);  // So that `ulimit -f` is an error with a message.
    const Invocation invocation = parse_command_line(count, words);
    if (invocation.run == nullptr) return 0;
    start_logging(invocation.arguments.log_level, invocation.run == run_serve ? LogStyle::dated : LogStyle::plain);
    for (const std::string& warning : invocation.warnings) log(LogLevel::warning, "{}", warning);
    invocation.run(invocation.arguments);
    return 0;
  } catch (const Error& error) {
    say(error.what());
    return error.errc() == Errc::invalid_argument ? 2 : 1;
  } catch (const std::exception& error) {
    say(error.what());
    return 1;
  }
}
