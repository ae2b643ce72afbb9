#include <thread>

#include "base/at_exit.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/socket_address.hpp"
#include "cli/commands.hpp"
#include "cli/output/reports.hpp"
#include "cli/output/terminal.hpp"
#include "cli/process.hpp"
#include "files/mirror.hpp"

namespace longarm::cli {

void run_sync(const Arguments& arguments) {
  const Location location = Location::parse(arguments.target);
  const std::string prefix = location.region + (location.region.ends_with('/') ? "" : "/");
  const Client client(arguments.client_options());
  using Mode = files::Mirror::Mode;
  std::optional<Progress> bar;
  std::optional<DeferredSignals> signals;
  files::Mirror mirror(arguments.output, arguments.delete_others ? Mode::sync_and_delete : Mode::sync,
                       {[&](std::uint64_t fetched, std::uint64_t total) { show_progress(bar, fetched, total); },
                        [&] { signals.emplace(); }});
  const auto update = [&](replica::ReplicaReader& source) {
    const AtExit finish([&] {
      bar.reset();
      signals.reset();
    });
    return SyncReport{mirror.update(source), bar ? bar->elapsed() : 0ns};
  };
  bool has_answered = false;  // Until then, a failure may be a mistyped address.
  std::uint64_t version = 0;
  do {
    bool waiting = version != 0;
    try {
      const auto source = std::make_shared<replica::ReplicaReader>(
          replica::find_contents(client, location.address + "/" + prefix, {.wait = arguments.wait, .after = version})
              .wait());
      waiting = false;
      has_answered = true;
      print(format_report(update(*source), arguments.json));
      version = source->contents().id;
    } catch (const Error& error) {
      if (!arguments.watch || !has_answered || error.origin() == Origin::caller) throw;
      if (waiting && error.errc() == Errc::timed_out) continue;
      log(LogLevel::warning, "{}; trying again", error.what());
      std::this_thread::sleep_for(1s);
    }
  } while (arguments.watch);
}

}  // namespace longarm::cli
