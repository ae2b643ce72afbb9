#include <longarm/client.hpp>
#include <thread>

#include <fmt/format.h>
#include <algorithm>
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/output/reports.hpp"
#include "cli/output/terminal.hpp"

namespace longarm::cli {
namespace {

/// The servers that an address stands for. It follows a service as its servers come and go.
class StatusSurvey {
 public:
  explicit StatusSurvey(const Arguments& arguments)
      : client_(arguments.client_options()), address_(arguments.target), first_(client_.connect(address_)) {}

  /// It waits for one server, and gives each of the others a moment.
  ServiceReport ask() {
    constexpr Duration patience = 3s;
    ServiceReport report;
    report.servers.push_back({first_.server_status(), stores(first_)});
    std::vector<std::pair<ServiceInfo, Operation<StatusReport>>> asked;
    for (const ServiceInfo& server : servers_at(client_, address_)) {
      if (server.server_id == report.servers.front().server.id) continue;
      asked.emplace_back(server, client_.async_connect(server, {patience, false}).then([patience](Connection other) {
        return other.async_server_status({patience}).then([other, patience](ServerStatus status) {
          return StatusReport{std::move(status), stores(other, {patience})};
        });
      }));
    }
    for (auto& [server, answer] : asked) {
      Result<StatusReport> result = answer.result();
      if (result) {
        report.servers.push_back(result.value());
      } else {
        report.silent.emplace_back(server.addresses.front(), result.error().what());
      }
    }
    return report;
  }

 private:
  Client client_;
  std::string address_;
  Connection first_;
};

std::string service_text(const ServiceReport& report, const ServiceReport& earlier = {}) {
  const std::size_t count = report.servers.size() + report.silent.size();
  std::string text;
  std::size_t number = 0;
  const auto head = [&] {
    if (count > 1) text += fmt::format("{}== {} of {} servers\n", number == 0 ? "" : "\n", number + 1, count);
    ++number;
  };
  for (const StatusReport& each : report.servers) {
    head();
    const auto before =
        std::ranges::find(earlier.servers, each.server.id, [](const auto& one) { return one.server.id; });
    text += (before != earlier.servers.end() ? rates_text(before->server, each.server) : "") + as_text(each);
  }
  for (const auto& [address, why] : report.silent) {
    head();
    text += fmt::format("{} does not answer: {}\n", printable(address), printable(why));
  }
  return text;
}

/// It outlasts a restart of the servers. `earlier` is what they said at first.
[[noreturn]] void watch_status(StatusSurvey& survey, ServiceReport earlier, bool json) {
  json ? print(as_json(earlier)) : show_screen(service_text(earlier));
  while (true) {
    std::this_thread::sleep_for(1s);
    std::string text;
    try {
      ServiceReport now = survey.ask();
      text = json ? as_json(now) : service_text(now, earlier);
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
  StatusSurvey survey(arguments);
  const ServiceReport report = survey.ask();
  if (arguments.watch) watch_status(survey, report, arguments.json);
  print(arguments.json ? as_json(report) : service_text(report));
}

}  // namespace longarm::cli
