#include "cli/process.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <csignal>
#include <cstdlib>
#include <limits>

#include <atomic>
#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/host.hpp"
#include "base/log.hpp"
#include "base/settings.hpp"

namespace longarm::cli {

void reserve_standard_descriptors() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // The lowest free number is `fd`, and using an O_PATH descriptor fails just as using a closed one does.
    if (fcntl(fd, F_GETFD) < 0) check(::open("/dev/null", O_PATH | O_CLOEXEC), "open /dev/null");
  }
}

void end_on_signals_in_a_container() {
  if (getpid() != 1) return;
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGALRM, SIGTERM, SIGUSR1, SIGUSR2}) {
    if (std::signal(signal, die_of) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
}

void unblock_signal(int signal) {
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
}

void die_of(int signal) {
  std::signal(signal, SIG_DFL);
  unblock_signal(signal);
  std::raise(signal);
  std::_Exit(128 + signal);  // A container's first process survives that. This is the status that a shell would show.
}

void raise_resource_limits() {
  for (const auto resource : {RLIMIT_NOFILE, RLIMIT_MEMLOCK}) {
    rlimit limit{};
    check(getrlimit(resource, &limit), "read a resource limit");
    limit.rlim_cur = limit.rlim_max;
    if (setrlimit(resource, &limit) < 0) log(LogLevel::warning, "{}", errno_error("raise a resource limit").what());
  }
}

void notify_service_manager(std::string_view state) {
  const std::string path = environment("NOTIFY_SOCKET");
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  if (path.empty() || path.size() >= sizeof address.sun_path) return;
  path.copy(address.sun_path, path.size());
  if (path[0] == '@') address.sun_path[0] = '\0';
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size());
  const Descriptor sender(check(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), "make a socket"));
  if (sendto(sender.get(), state.data(), state.size(), MSG_NOSIGNAL, reinterpret_cast<sockaddr*>(&address), length) <
      0) {
    log(LogLevel::warning, "{}", errno_error("notify the service manager").what());
  }
}

namespace {

constexpr std::array deferred_signals{SIGINT, SIGTERM, SIGHUP};
std::atomic<int> noted_signal{0};

void note_signal(int signal) { noted_signal = signal; }

}  // namespace

DeferredSignals::DeferredSignals() {
  for (std::size_t index = 0; index < deferred_signals.size(); ++index) {
    earlier_[index] = std::signal(deferred_signals[index], note_signal);
    if (earlier_[index] == SIG_IGN) std::signal(deferred_signals[index], SIG_IGN);
  }
}

DeferredSignals::~DeferredSignals() {
  for (std::size_t index = 0; index < deferred_signals.size(); ++index)
    std::signal(deferred_signals[index], earlier_[index]);
  if (noted_signal != 0) die_of(noted_signal);
}

void DeferredSignals::check() {
  if (noted_signal != 0) fail(Errc::cancelled, "stopped by a signal");
}

}  // namespace longarm::cli
