// push and rm.

#include "base/error.hpp"
#include "base/socket_address.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/output/reports.hpp"
#include "cli/output/terminal.hpp"

namespace longarm::cli {

void run_push(const Arguments& arguments) {
  if (arguments.input == "-") fail(Errc::invalid_argument, "push takes a path; for standard input, that is /dev/stdin");
  const TimePoint start = Clock::now();
  std::optional<Progress> bar;
  const PushResult result = push(Client(arguments.client_options()), arguments.input, arguments.target,
                                 {[&](std::uint64_t sent, std::uint64_t total) { show_progress(bar, sent, total); }});
  bar.reset();
  print(format_report(PushReport{result, Clock::now() - start}, arguments.json));
}

void run_rm(const Arguments& arguments) {
  if (!arguments.key.empty()) return run_erase(arguments);
  const std::string name = Location::parse(arguments.target, "name", "models/old").region;
  if (name.find('/') >= name.size() - 1) {
    fail(Errc::invalid_argument, "{} is a whole bucket or store; write ADDRESS/BUCKET/NAME, or ADDRESS/STORE KEY",
         quote(name));
  }
  const Bucket folder(Client(arguments.client_options()), arguments.target);
  print(format_report(RemoveReport{folder.remove("", arguments.recursive), "file"}, arguments.json));
}

}  // namespace longarm::cli
