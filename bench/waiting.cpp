// Measures what threads, waiters and blocked handlers cost one another, and how soon a mapped file is served.
// Usage: waiting_bench [FOLDER], where FOLDER has room for a file of 4 GiB. The server runs in a child process.

#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <fstream>
#include <longarm/longarm.hpp>
#include <thread>

namespace {

using namespace longarm;
using Clock = std::chrono::steady_clock;

using Microseconds = std::chrono::duration<double, std::micro>;

double microseconds_since(Clock::time_point start) { return Microseconds(Clock::now() - start).count(); }

double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  return values.at(static_cast<std::size_t>(share * static_cast<double>(values.size() - 1)));
}

void print_latencies(std::string_view name, const std::vector<double>& times) {
  fmt::print("| {} | {:.0f} µs | {:.0f} µs | {:.0f} µs |\n", name, quantile(times, 0.5), quantile(times, 0.99),
             quantile(times, 1));
}

std::chrono::microseconds own_cpu_time() {
  rusage usage{};
  if (getrusage(RUSAGE_SELF, &usage) != 0) throw std::system_error(errno, std::generic_category(), "getrusage");
  return std::chrono::seconds(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
         std::chrono::microseconds(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec);
}

/// Serves until the benchmark calls `quit`, after it has written its address to `report`.
void serve(int report) {
  std::atomic<bool> blocked = false;
  std::atomic<bool> running = true;
  Server server({.listen = {"127.0.0.1:0"}, .threads = 1});
  server.publish("big", Region::create(1_GiB));
  server.publish("version", Region::create(8));
  const auto publish_soon = [&](Call call) {
    call.reply();
    std::this_thread::sleep_for(5ms);
    const Region next = Region::create(sizeof(Clock::time_point));
    const Clock::time_point now = Clock::now();
    std::memcpy(next.bytes().data(), &now, sizeof now);
    server.publish("version", next);
  };
  server.handle("publish", publish_soon, {.blocking = true});
  server.handle("block",
                [&](Call call) {
                  blocked.wait(true);
                  call.reply();
                },
                {.blocking = true});
  server.handle("hold", [&](Call call) {
    blocked = !call.args().empty();
    blocked.notify_all();
    call.reply();
  });
  server.handle("cpu", [](Call call) { call.reply(std::to_string(own_cpu_time().count())); });
  server.handle("quit", [&](Call call) {
    call.reply();
    running = false;
    running.notify_all();
  });
  server.start();
  const std::string address = server.addresses().at(0);
  if (write(report, address.data(), address.size()) > 0) running.wait(true);
}

double reads_a_second(const RemoteRegion& region) {
  std::array<std::byte, 64> bytes{};
  const Clock::time_point start = Clock::now();
  double count = 0;
  for (; Clock::now() - start < 300ms; count += 256) {
    for (int index = 0; index < 256; ++index) region.read(0, bytes);
  }
  return count / microseconds_since(start) * 1e6;
}

void compare_shared(const std::string& address) {
  fmt::print("| 64 B reads a second, one thread | Unshared | Shared | Ratio |\n|---|--:|--:|--:|\n");
  for (const Transport transport : {Transport::tcp, Transport::local}) {
    const RemoteRegion alone = open(address + "/big", {.transport = transport});
    const RemoteRegion shared = open(address + "/big", {.transport = transport, .shared = true});
    std::array<std::vector<double>, 3> turns;
    for (int turn = 0; turn < 9; ++turn) {
      turns[0].push_back(reads_a_second(alone));
      turns[1].push_back(reads_a_second(shared));
      turns[2].push_back(turns[1].back() / turns[0].back());
    }
    fmt::print("| {} | {:.0f} | {:.0f} | {:.2f} |\n", to_string(transport), quantile(turns[0], 0.5),
               quantile(turns[1], 0.5), quantile(turns[2], 0.5));
  }
}

std::vector<double> small_reads(const RemoteRegion& region) {
  std::array<std::byte, 64> bytes{};
  std::vector<double> times;
  for (const Clock::time_point end = Clock::now() + 2s; Clock::now() < end; std::this_thread::sleep_for(200us)) {
    const Clock::time_point start = Clock::now();
    region.read(0, bytes);
    times.push_back(microseconds_since(start));
  }
  return times;
}

void beside_bulk(const std::string& address, Transport transport) {
  const RemoteRegion region = open(address + "/big", {.transport = transport, .shared = true});
  std::vector<std::byte> into(region.size());
  region.read(0, into);
  const Clock::time_point start = Clock::now();
  std::atomic<int> reads = 0;
  std::jthread bulk([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++reads) region.read(0, into);
  });
  const std::vector<double> times = small_reads(region);
  bulk = {};
  print_latencies(fmt::format("64 B read beside 1 GiB reads at {:.1f} GiB/s, one shared connection, {}",
                              reads / microseconds_since(start) * 1e6, to_string(transport)),
                  times);
}

void beside_blocked_handlers(const Connection& node, const std::string& address) {
  const RemoteRegion region = open(address + "/big", {.transport = Transport::tcp});
  print_latencies("64 B read alone, tcp", small_reads(region));
  node.call("hold", "yes");
  std::vector<Operation<Reply>> calls(32);
  for (Operation<Reply>& call : calls) call = node.async_call("block");
  calls.back().wait_for(200ms);
  print_latencies("64 B read beside 32 blocked handlers, tcp", small_reads(region));
  node.call("hold");
  wait_all(calls);
}

void next_version(const Connection& node) {
  std::vector<double> times;
  for (RemoteRegion version = node.open("version"); times.size() < 200;) {
    Operation<RemoteRegion> next = node.async_open("version", {.after = version.info().id});
    node.call("publish");
    version = next.wait();
    const Clock::time_point seen = Clock::now();
    Clock::time_point published;
    version.read(0, {&published, sizeof published});
    times.push_back(Microseconds(seen - published).count());
  }
  print_latencies(
      fmt::format("From `publish` until a waiter has it open, {}", to_string(node.open("version").transport())), times);
}

void idle_waiters(const Client& client, const Connection& node, const std::string& address) {
  std::vector<Operation<RemoteRegion>> waiters(1000);
  for (auto& waiter : waiters) waiter = client.connect(address).async_open("never", {.wait = true});
  waiters.back().wait_for(2s);
  const auto server_time = [&] { return std::stol(node.call("cpu").result); };
  const long server_before = server_time();
  const std::chrono::microseconds client_before = own_cpu_time();
  waiters.back().wait_for(5s);
  fmt::print("\n1,000 waiters, each on a connection, in 5 s: {} µs of CPU in the client, {} µs in the server\n",
             (own_cpu_time() - client_before).count(), server_time() - server_before);
}

void mapped_file(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / fmt::format("longarm-bench-{}", getpid());
  const std::string piece(1_MiB, 'x');
  std::ofstream file(path, std::ios::binary);
  for (int count = 0; count < 4096; ++count) file << piece;
  file.close();
  Server server({.listen = {"127.0.0.1:0"}});
  server.start();
  const Clock::time_point start = Clock::now();
  server.publish("file", Region::map(path));
  std::array<std::byte, 64> last{};
  open(server.addresses().at(0) + "/file").read(4_GiB - last.size(), last);
  fmt::print("From `Region::map` of a cached 4 GiB file until a new client has read its end: {:.1f} ms\n",
             microseconds_since(start) / 1000);
  std::filesystem::remove(path);
}

void measure(const std::string& address, const std::filesystem::path& folder) {
  const Client client({.transport = Transport::tcp});
  const Connection node = client.connect(address);
  compare_shared(address);
  fmt::print("\n| Case | Median | 99th percentile | Longest |\n|---|--:|--:|--:|\n");
  beside_bulk(address, Transport::tcp);
  beside_bulk(address, Transport::local);
  beside_blocked_handlers(node, address);
  next_version(node);
  next_version(Client().connect(address));
  idle_waiters(client, node, address);
  (void)node.async_call("quit").result();
  mapped_file(folder);
}

}  // namespace

int main(int count, char** arguments) try {
  std::array<int, 2> ends{};
  const pid_t child = pipe(ends.data()) == 0 ? fork() : -1;
  if (child < 0) throw std::system_error(errno, std::generic_category(), "start the server");
  if (child == 0) {
    alarm(300);  // In case the benchmark fails before it calls `quit`.
    serve(ends[1]);
    return 0;
  }
  close(ends[1]);
  std::string address(256, '\0');
  address.resize(std::max<ssize_t>(0, read(ends[0], address.data(), address.size())));
  measure(address, count > 1 ? arguments[1] : std::filesystem::temp_directory_path());
  return waitpid(child, nullptr, 0) == child ? 0 : 1;
} catch (const std::exception& error) {
  fmt::print(stderr, "waiting_bench: {}\n", error.what());
  return 1;
}
