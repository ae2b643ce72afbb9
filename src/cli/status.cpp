#include <longarm/client.hpp>
#include <thread>

#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/reports.hpp"
#include "cli/terminal.hpp"

namespace longarm::cli {
namespace {

StatusReport ask_status(const Connection& server) { return {server.server_status(), stores(server)}; }

/// It outlasts a restart of the server. `earlier` is what it said at first.
[[noreturn]] void watch_status(const Connection& server, StatusReport earlier, bool json) {
  json ? print(as_json(earlier)) : show_screen(as_text(earlier));
  while (true) {
    std::this_thread::sleep_for(1s);
    std::string text;
    try {
      StatusReport now = ask_status(server);
      const bool has_rates = now.server.id == earlier.server.id;
      text = json ? as_json(now) : (has_rates ? rates_text(earlier.server, now.server) : "") + as_text(now);
      earlier = std::move(now);
    } catch (const Error& error) {
      if (!may_pass(error)) throw;
      text = json ? as_json(error) : printable(error.what()) + "\n";
    }
    json ? print(text) : show_screen(text);
  }
}

}  // namespace

void run_status(const Arguments& arguments) {
  const Connection server = Client(arguments.client_options()).connect(arguments.target);
  if (arguments.watch) watch_status(server, ask_status(server), arguments.json);
  print(format_report(ask_status(server), arguments.json));
}

}  // namespace longarm::cli
