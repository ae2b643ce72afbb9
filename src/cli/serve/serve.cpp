#include <algorithm>
#include <csignal>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "base/thread_pool.hpp"
#include "cli/commands.hpp"
#include "cli/output/logging.hpp"
#include "cli/output/reports.hpp"
#include "cli/output/terminal.hpp"
#include "cli/process.hpp"
#include "cli/serve/listen_check.hpp"
#include "cli/serve/metrics.hpp"
#include "cli/serve/reloader.hpp"
#include "cli/serve/requests.hpp"

namespace longarm::cli {
namespace {

/// The real start logs all that the rehearsal would.
void rehearse_quietly(const Server& server, LogLevel log_level) {
  flush_log();
  start_logging(LogLevel::error, LogStyle::dated);
  rehearse_start(server.options());
  start_logging(log_level, LogStyle::dated);
}

/// Standard output may be a pipe that nobody reads, or has closed. Neither is a reason to stop serving or reloading.
void print_in_background(ThreadPool& helpers, std::string text) {
  helpers.run([text = std::move(text)] {
    try {
      print(text);
    } catch (const Error& error) {
      log(LogLevel::warning, "{}", error.what());
    }
  });
}

files::LoadedSources load_sources(const Arguments& arguments) {
  files::LoadedSources sources;
  sources.configure(arguments.sources_config(), std::nullopt);
  return sources;
}

/// `regions` has the names of all but copies, stores and buckets.
void warn_of_idle_patterns(const Arguments& arguments, const std::map<std::string, std::string>& regions) {
  std::vector<std::string> others;
  others.reserve(arguments.stores.size() + arguments.buckets.size() + arguments.sources.size());
  for (const BucketSetting& bucket : arguments.buckets) others.push_back(bucket.name);
  for (const StoreSetting& store : arguments.stores) others.push_back(store.name);
  for (const files::RegionSource& source : arguments.sources) {
    if (source.kind == files::RegionSource::Kind::copy) others.push_back(source.name);
  }
  const auto matches_any = [&](const std::string& pattern) {
    const auto matches = [&](const std::string& name) {
      return pattern.ends_with('*') ? name.starts_with(pattern.substr(0, pattern.size() - 1))
                                    : files::is_within(name, pattern);
    };
    return std::ranges::any_of(regions, [&](const auto& region) { return matches(region.first); }) ||
           std::ranges::any_of(
               others, [&](const std::string& name) { return matches(name) || files::is_within(pattern, name); });
  };
  for (const auto& [name, token] : arguments.tokens) {
    for (const auto* patterns : {&token.rights.read, &token.rights.write}) {
      for (const std::string& pattern : *patterns) {
        if (!matches_any(pattern))
          log(LogLevel::warning, "{}: {} matches nothing that is served", arguments.places.at("tokens." + name),
              quote(pattern));
      }
    }
  }
}

/// It leaves the ports and the memory alone, which a running server may be using.
void check_configuration(const Arguments& arguments) {
  const Server server(arguments.server_options());
  HostedStores::check(arguments);
  const auto regions = files::LoadedSources::check(arguments);
  warn_of_idle_patterns(arguments, regions);
  raise_resource_limits();
  start_logging(std::max(arguments.log_level, LogLevel::warning), LogStyle::plain);
  rehearse_start(server.options());
  const std::size_t tokens = arguments.tokens.size() + (server.options().token.empty() ? 0 : 1);
  const auto copies =
      std::ranges::count(arguments.sources, files::RegionSource::Kind::copy, &files::RegionSource::kind);
  flush_log();
  print(format_report(CheckReport{regions.size(), static_cast<std::size_t>(copies), arguments.stores.size(),
                                  arguments.buckets.size(), tokens},
                      arguments.json));
}

}  // namespace

void run_serve(const Arguments& arguments) {
  if (arguments.check) return check_configuration(arguments);
  const HeldSignals signals;
  std::signal(SIGPIPE, SIG_IGN);  // The server outlives whoever reads its output.
  raise_resource_limits();

  Server server(arguments.server_options());
  files::SavedRegions saved;
  files::SourcePublisher publisher(server, saved);
  HostedStores stores(arguments);
  const auto stop_and_save = [&] {
    server.stop();
    return saved.save_all();
  };
  Requests requests(signals, [&] { return stop_and_save() == 0 ? 0 : 1; });
  std::optional<MetricsEndpoint> metrics;
  if (!arguments.metrics.empty()) metrics.emplace(arguments.metrics, server, stores, saved);

  std::vector<Descriptor> reserved_ports = reserve_ports(server.options());
  const auto takes_long = [](const files::RegionSource& source) {
    return source.kind != files::RegionSource::Kind::size;
  };
  if (std::ranges::any_of(arguments.sources, takes_long) || !arguments.stores.empty() || !arguments.buckets.empty()) {
    rehearse_quietly(server, arguments.log_level);
  }
  stores.host_on(server);
  publisher.move_to(load_sources(arguments));
  reserved_ports.clear();
  server.start();
  notify_service_manager("READY=1");
  const ServeReport report{{server.status(), stores.status()}, server.addresses(), metrics ? metrics->address() : ""};
  ThreadPool printer;
  flush_log();  // So that whoever sees the report finds the warnings of the start in the log.
  print_in_background(printer, format_report(report, arguments.json));

  Reloader reloader(arguments, server, publisher);
  while (requests.wait([&] { return publisher.work_on_digests(); })) reloader.reload();
  if (const std::size_t unsaved = stop_and_save(); unsaved > 0) {
    fail(Errc::system, "the latest writes to {} are lost", counted(unsaved, "saved region"));
  }
}

}  // namespace longarm::cli
