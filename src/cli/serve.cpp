#include <algorithm>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <thread>

#include "base/helper_threads.hpp"
#include "base/log.hpp"
#include "cli/commands.hpp"
#include "cli/listen_check.hpp"
#include "cli/logging.hpp"
#include "cli/metrics.hpp"
#include "cli/process.hpp"
#include "cli/publisher.hpp"
#include "cli/reports.hpp"
#include "cli/terminal.hpp"

namespace longarm::cli {
namespace {

/// Blocks the signals that `serve` answers, in this thread and in all that it starts from now on.
class HeldSignals {
 public:
  HeldSignals() {
    sigemptyset(&signals_);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&signals_, signal);
    pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  }
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  /// After a failure they work again, since printing it may block. After a clean stop a second one changes nothing.
  ~HeldSignals() {
    if (std::uncaught_exceptions() > 0) pthread_sigmask(SIG_UNBLOCK, &signals_, nullptr);
  }

  [[nodiscard]] const sigset_t& set() const { return signals_; }

 private:
  sigset_t signals_{};
};

/// Turns signals into requests for the main thread. A load or a copy can take minutes, so a request to stop
/// during one doesn't wait for it: the server is stopped, and the process ends there.
class Requests {
 public:
  Requests(const sigset_t& signals, Server& server) : thread_([this, signals, &server] { listen(signals, server); }) {}
  ~Requests() {
    {
      const std::lock_guard lock(mutex_);
      closing_ = true;
    }
    pthread_kill(thread_.native_handle(), SIGHUP);
  }

  /// True for a reload, false to stop.
  bool wait() {
    std::unique_lock lock(mutex_);
    loading_ = false;
    changed_.wait(lock, [this] { return reload_ || stop_; });
    reload_ = false;
    loading_ = !stop_;
    return loading_;
  }

 private:
  void listen(const sigset_t& signals, Server& server) {
    for (int signal = 0; sigwait(&signals, &signal) == 0;) {
      const std::lock_guard lock(mutex_);
      if (closing_) return;
      (signal == SIGHUP ? reload_ : stop_) = true;
      changed_.notify_one();
      if (signal == SIGHUP) continue;
      log(LogLevel::info, "stopping on {}", signal == SIGINT ? "SIGINT" : "SIGTERM");
      if (loading_) {
        server.stop();
        flush_log();
        std::_Exit(0);
      }
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  bool loading_ = true;
  bool reload_ = false;
  bool stop_ = false;
  bool closing_ = false;
  std::jthread thread_;
};

/// The real start logs all that the rehearsal would.
void rehearse_quietly(const Server& server, LogLevel log_level) {
  flush_log();
  start_logging(LogLevel::error, LogStyle::dated);
  rehearse_start(server.options());
  start_logging(log_level, LogStyle::dated);
}

/// Standard output may be a pipe that nobody reads, or has closed. Neither is a reason to stop serving or reloading.
void print_in_background(HelperThreads& helpers, std::string text) {
  helpers.run([text = std::move(text)] {
    try {
      print(text);
    } catch (const Error& error) {
      log(LogLevel::warning, "{}", error.what());
    }
  });
}

}  // namespace

void run_serve(const Arguments& arguments) {
  const HeldSignals signals;
  std::signal(SIGPIPE, SIG_IGN);  // The server outlives whoever reads its output.
  raise_resource_limits();

  Server server(arguments.server_options());
  Publisher publisher(arguments, server);
  HostedStores stores(arguments);
  Requests requests(signals.set(), server);
  std::optional<MetricsEndpoint> metrics;
  if (!arguments.metrics.empty()) metrics.emplace(arguments.metrics, server, stores);

  std::vector<Descriptor> reserved_ports = reserve_ports(server.options());
  const auto takes_long = [](const Source& source) { return source.kind != Source::Kind::size; };
  if (std::ranges::any_of(arguments.sources, takes_long) || !arguments.stores.empty()) {
    rehearse_quietly(server, arguments.log_level);
  }
  stores.host_on(server);
  publisher.load();
  reserved_ports.clear();
  server.start();
  notify_service_manager("READY=1");
  const ServeReport report{{server.status(), stores.status()}, server.addresses(), metrics ? metrics->address() : ""};
  HelperThreads printer;
  flush_log();  // So that whoever sees the report finds the warnings of the start in the log.
  print_in_background(printer, format_report(report, arguments.json));

  while (requests.wait()) publisher.reload();
  server.stop();
}

}  // namespace longarm::cli
