#include <thread>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/socket_address.hpp"
#include "cli/commands.hpp"
#include "files/mirror.hpp"
#include "cli/output/terminal.hpp"

namespace longarm::cli {

void run_sync(const Arguments& arguments) {
  if (arguments.output.empty()) fail(Errc::invalid_argument, "DIR is empty; write . for the current folder");
  const Location location = Location::parse(arguments.target);
  const std::string prefix = location.region + (location.region.ends_with('/') ? "" : "/");
  const Client client(arguments.client_options());
  Mirror mirror(arguments.output, arguments.delete_others ? Mirror::Mode::sync_and_delete : Mirror::Mode::sync);
  bool has_answered = false;  // Until then, a failure may be a mistyped address.
  std::uint64_t version = 0;
  do {
    bool waiting = version != 0;
    try {
      const Replicas source(client, location.address + "/" + prefix, {.wait = arguments.wait, .after = version});
      waiting = false;
      has_answered = true;
      const bool spread = location.address.starts_with('@') && !source.regions()[0].digest.empty();
      print(format_report(mirror.update(client, source, prefix, spread), arguments.json));
      version = source.id();
    } catch (const Error& error) {
      if (!arguments.watch || !has_answered || !may_pass(error)) throw;
      if (waiting && error.errc() == Errc::timed_out) continue;
      log(LogLevel::warning, "{}; trying again", error.what());
      std::this_thread::sleep_for(1s);
    }
  } while (arguments.watch);
}

}  // namespace longarm::cli
