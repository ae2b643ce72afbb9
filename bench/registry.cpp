// What a registry's host spends while servers renew their entries and clients watch for changes, all encrypted.
// Usage: registry_bench LONGARM [SERVERS [CLIENTS [SECONDS]]]
//
// The host is `longarm serve --host-registry`, with its defaults. Other processes have the library's own code for each
// server's entry, with a thread and a connection each, and a `Client` for each watcher. The servers share 100 names,
// and each client watches one. Ten times a second a server changes a label, which carries the time.

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <list>
#include <longarm/longarm.hpp>
#include <thread>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "registry/announcement.hpp"

namespace {

using namespace longarm;

std::string now_as_text() { return std::to_string(Clock::now().time_since_epoch().count()); }

double cpu_seconds_of(pid_t process) {
  clockid_t clock{};
  timespec time{};
  if (clock_getcpuclockid(process, &clock) != 0 || clock_gettime(clock, &time) != 0)
    fail(Errc::system, "the host has gone");
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

double resident_mib_of(pid_t process) {
  double pages = 0;
  std::ifstream(fmt::format("/proc/{}/statm", process)) >> pages >> pages;
  return pages * static_cast<double>(sysconf(_SC_PAGESIZE)) / (1 << 20);
}

/// A process that ends with this object, or with this process.
class Child {
 public:
  explicit Child(const std::function<void()>& run) : id_(check(fork(), "fork")) {
    if (id_ != 0) return;
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0) run();
    _exit(1);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    if (kill(id_, SIGKILL) == 0) waitpid(id_, nullptr, 0);
  }
  pid_t id() const { return id_; }

 private:
  pid_t id_;
};

void become_host(const std::string& program, const std::string& address, const std::string& token) {
  const char* script = R"(exec "$0" serve --host-registry --listen "$1" --token-file <(echo "$2") >/dev/null)";
  execlp("bash", "bash", "-c", script, program.c_str(), address.c_str(), token.c_str(), nullptr);
}

/// Notes how long after each change of a label it has heard of it, in milliseconds.
void watch(const std::stop_token& stop, const Service& service, std::vector<ServiceInfo> known,
           std::vector<double>& delays) {
  while (!stop.stop_requested()) {
    Result<std::vector<ServiceInfo>> changed = service.async_wait_for_change(known, {Duration::max()}).result();
    if (!changed) return;
    known = changed.value();
    Clock::rep latest = 0;
    for (const ServiceInfo& server : known) {
      if (server.labels.contains("changed"))
        latest = std::max<Clock::rep>(latest, std::stoll(server.labels.at("changed")));
    }
    if (latest != 0) delays.push_back(static_cast<double>(Clock::now().time_since_epoch().count() - latest) / 1e6);
  }
}

using Entries = std::vector<std::unique_ptr<registry::Announcement>>;

std::string name_of(std::size_t index, std::size_t names) { return fmt::format("service{}", index % names); }

Entries announce(const ClientOptions& options, std::size_t first, std::size_t end, std::size_t names) {
  Entries entries;
  for (std::size_t index = first; index < end; ++index) {
    registry::Announcement& entry = *entries.emplace_back(std::make_unique<registry::Announcement>(nullptr));
    entry.set_client_options(options);
    entry.start({name_of(index, names), index + 1, {"10.0.0.1:7471", "10.1.0.1:7471"}});
  }
  return entries;
}

/// One process can't have descriptors for them all.
std::list<Child> announce_in_children(const ClientOptions& options, std::size_t first, std::size_t end,
                                      std::size_t names) {
  std::list<Child> children;
  for (constexpr std::size_t each = 1000; first < end; first += each) {
    children.emplace_back([&] {
      for (const Entries entries = announce(options, first, std::min(first + each, end), names);;) pause();
    });
  }
  return children;
}

void measure(pid_t host, const ClientOptions& options, std::size_t servers, std::size_t clients, int seconds) {
  const auto names = std::min<std::size_t>({100, servers, clients});
  const std::list<Child> children = announce_in_children(options, names, servers, names);
  const Entries entries = announce(options, 0, names, names);
  static_cast<void>(Client(options).services("", {.wait_for = servers, .timeout = 3min}));
  std::vector<std::vector<double>> delays(clients);
  std::vector<Client> watchers;
  std::vector<std::jthread> threads;
  for (std::size_t index = 0; index < clients; ++index) {
    const Service service(watchers.emplace_back(options), "@" + name_of(index, names));
    threads.emplace_back(watch, service, service.servers(), std::ref(delays[index]));
  }
  const Connection observer = Client(options).connect(options.registry.substr(options.registry.find("//") + 2));
  for (int tries = 0; tries < 60 && observer.server_status().registry_watchers < clients; ++tries)
    std::this_thread::sleep_for(500ms);

  const ServerStatus before = observer.server_status();
  const TimePoint start = Clock::now();
  const double cpu_before = cpu_seconds_of(host);
  for (int change = 0; change < 10 * seconds; ++change) {
    entries[change % names]->set_label("changed", now_as_text());
    std::this_thread::sleep_until(start + 100ms * (change + 1));
  }
  const double cpu = cpu_seconds_of(host) - cpu_before;
  const double elapsed = std::chrono::duration<double>(Clock::now() - start).count();
  const ServerStatus after = observer.server_status();
  for (const Client& watcher : watchers) watcher.close();
  threads.clear();

  std::vector<double> all;
  for (const auto& each : delays) all.insert(all.end(), each.begin(), each.end());
  std::ranges::sort(all);
  if (after.registry_entries != servers || all.empty())
    fail(Errc::registry, "it lists {} servers, and {} changes were heard", after.registry_entries, all.size());
  fmt::print("{} servers, {} watchers, {} encrypted connections, {:.0f} renewals a second\n", after.registry_entries,
             before.registry_watchers, std::ranges::count(after.clients, true, &ConnectionInfo::encrypted),
             static_cast<double>(after.counters.calls - before.counters.calls) / elapsed);
  fmt::print("the host: {:.3f} of a core, {:.0f} MiB resident\n", cpu / elapsed, resident_mib_of(host));
  fmt::print("{} changes heard, after {:.2f} ms at the median and {:.2f} ms at the 99th percentile\n", all.size(),
             all[all.size() / 2], all[all.size() * 99 / 100]);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> args(argv + 1, argv + argc);
  const auto number = [&](std::size_t index, int usual) {
    return index < args.size() ? std::stoi(args[index]) : usual;
  };
  rlimit files{};
  check(getrlimit(RLIMIT_NOFILE, &files), "read the limit of open files");
  files.rlim_cur = files.rlim_max;
  check(setrlimit(RLIMIT_NOFILE, &files), "raise the limit of open files");

  Server port_finder({.listen = {"127.0.0.1:0"}, .max_clients = 1});
  port_finder.start();
  const std::string address = port_finder.addresses().at(0);
  port_finder.stop();
  const ClientOptions options{.token = "benchmark-" + now_as_text(),
                              .registry = "longarm://" + address,
                              .shared = true,
                              .encrypt = Encrypt::always};
  const Child host([&] { become_host(args.at(0), address, options.token); });
  static_cast<void>(Client(options).connect(address));
  set_log_sink([](LogLevel, std::string_view) {}, LogLevel::error);
  measure(host.id(), options, number(1, 5000), number(2, 1000), number(3, 20));
} catch (const std::exception& error) {
  fmt::print(stderr, "registry_bench: {}\n", error.what());
  return 1;
}
