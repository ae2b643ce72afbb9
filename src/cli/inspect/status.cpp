#include <longarm/service.hpp>
#include <thread>

#include <fmt/format.h>
#include <algorithm>
#include <longarm/coroutine.hpp>
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/output/reports.hpp"
#include "cli/output/terminal.hpp"

namespace longarm::cli {
namespace {

Operation<StatusReport> ask_briefly(Service service, ServiceInfo server) {
  const WaitOptions briefly{3s};
  const ConnectOptions once{briefly.timeout, false};
  const Connection connection = co_await service.async_connect(server, once);
  StatusReport report;
  report.server = co_await connection.async_server_status(briefly);
  report.stores = co_await async_stores(connection, briefly);
  co_return report;
}

/// The servers that an address stands for. It follows a service as its servers come and go.
class StatusSurvey {
 public:
  explicit StatusSurvey(const Arguments& arguments)
      : service_(Client(arguments.client_options()), arguments.target),
        first_(service_.client().connect(arguments.target)) {}

  /// It waits for one server, and gives each of the others a moment.
  ServiceReport ask() {
    ServiceReport report;
    report.servers.push_back({first_.server_status(), stores(first_)});
    std::vector<std::pair<ServiceInfo, Operation<StatusReport>>> asked;
    for (const ServiceInfo& server : service_.name().empty() ? std::vector<ServiceInfo>() : service_.servers()) {
      if (server.server_id != report.servers.front().server.id)
        asked.emplace_back(server, ask_briefly(service_, server));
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
  Service service_;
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
  const std::string totals = report.servers.size() > 1 ? stores_text(report.store_totals()) : "";
  if (totals.empty()) return text;
  return fmt::format("{}\n== all {} that answer\n{}", text, report.servers.size(), totals.substr(0, totals.size() - 1));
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
      if (error.origin() == Origin::caller) throw;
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
