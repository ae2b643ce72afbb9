#include <condition_variable>
#include <csignal>
#include <mutex>
#include <thread>

#include "base/log.hpp"
#include "cli/commands.hpp"
#include "cli/metrics.hpp"
#include "cli/process.hpp"
#include "cli/publisher.hpp"
#include "cli/reports.hpp"
#include "cli/terminal.hpp"

namespace longarm::cli {
namespace {

/// Blocks the signals that `serve` answers, in this thread and in all that it starts from now on.
sigset_t hold_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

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

}  // namespace

void run_serve(const Arguments& arguments) {
  const sigset_t signals = hold_signals();
  std::signal(SIGPIPE, SIG_IGN);  // The server outlives whoever reads its log.
  raise_resource_limits();

  Server server(arguments.server_options());
  Publisher publisher(arguments, server);
  Requests requests(signals, server);
  std::optional<MetricsEndpoint> metrics;
  if (!arguments.metrics.empty()) metrics.emplace(arguments.metrics, server);

  publisher.load();
  server.start();
  const ServeReport report{server.status(), server.addresses(), metrics ? metrics->address() : ""};
  print(format_report(report, arguments.json));
  notify_service_manager("READY=1");

  while (requests.wait()) publisher.reload();
  server.stop();
}

}  // namespace longarm::cli
