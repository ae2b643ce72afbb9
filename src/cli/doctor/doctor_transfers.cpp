#include <longarm/client.hpp>
#include <longarm/gpu.hpp>
#include <longarm/server.hpp>

#include "base/error.hpp"
#include "base/random.hpp"
#include "base/settings.hpp"
#include "base/socket_address.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/commands.hpp"
#include "cli/doctor/doctor.hpp"
#include "cli/output/terminal.hpp"

namespace longarm::cli {
namespace {

constexpr std::size_t small_transfer = 64;
constexpr std::size_t large_transfer = 1_MiB;

/// A run of steps on one transport, which remembers how far it got.
class Trial {
 public:
  Trial(ClientOptions options, Transport transport) : options_(std::move(options)) { options_.transport = transport; }

  /// Runs `steps` on a connection to `address`. Returns whether all went well.
  bool run(const std::function<std::string()>& address, const std::function<void(Trial&, const Connection&)>& steps) {
    try {
      const std::string server = address();
      step_ = "connect";
      const Connection connection = client_.emplace(options_).connect(server);
      const ConnectionInfo info = connection.info();
      text_ = fmt::format("connected on {}, {}, read depth {} and {} back, queue depth {}", info.device,
                          info.encrypted ? "encrypted" : "not encrypted", info.read_depth, info.server_read_depth,
                          info.queue_depth);
      steps(*this, connection);
      return true;
    } catch (const Error& error) {
      failure_ = error.errc();
      text_ += fmt::format("{}stopped at {}: {}", text_.empty() ? "" : "; ", step_, error.what());
      if (large_ && (failure_ == Errc::timed_out || failure_ == Errc::connection_lost)) {
        text_ += "; small transfers pass, so check that both hosts and the switches have the same MTU";
      }
      return false;
    }
  }

  std::vector<RegionInfo> list(const Connection& connection) {
    step_ = "listing regions";
    return connection.list();
  }

  RemoteRegion open(const Connection& connection, const std::string& name) {
    step_ = "opening " + quote(name);
    return connection.open(name);
  }

  void read(const RemoteRegion& region, Bytes into) {
    timed("read", into.size(), [&] { region.read(0, into); });
  }

  void write_and_read(const RemoteRegion& region, std::size_t size) {
    round_trip(size, [&](Bytes sent, Bytes received) {
      timed("write", size, [&] { region.write(0, sent); });
      read(region, received);
    });
  }

  void write_and_read_on_gpu(const RemoteRegion& region, unsigned gpu) {
    step_ = "pinning GPU memory";
    const Region memory = Region::create_on_gpu(gpu, 2 * region.size());
    const Buffer pinned = client_->pin(memory.bytes());
    round_trip(region.size(), [&](Bytes sent, Bytes received) {
      copy_bytes(pinned.bytes().first(sent.size()), sent);
      timed("write", sent.size(), [&] { region.write(0, pinned.bytes().first(sent.size())); });
      read(region, pinned.bytes().last(sent.size()));
      copy_bytes(received, pinned.bytes().last(sent.size()));
    });
  }

  void call(const Connection& connection, std::size_t size) {
    round_trip(size, [&](Bytes sent, Bytes received) {
      timed("call", size, [&] { connection.call("echo", {}, {.input = sent, .output = received}); });
    });
  }

  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] std::optional<Errc> failure() const { return failure_; }

 private:
  void timed(std::string_view operation, std::size_t size, const std::function<void()>& work) {
    step_ = fmt::format("{} {}", format_size(size), operation);
    large_ = size > small_transfer;
    const TimePoint start = Clock::now();
    work();
    text_ +=
        fmt::format("; {} {} us", step_, std::chrono::ceil<std::chrono::microseconds>(Clock::now() - start).count());
  }

  static void round_trip(std::size_t size, const std::function<void(Bytes, Bytes)>& work) {
    std::vector<std::byte> sent(size);
    std::vector<std::byte> received(size);
    fill_random(sent);
    work(sent, received);
    if (sent != received) fail(Errc::corrupt, "other bytes came back than were sent; suspect the device or its driver");
  }

  ClientOptions options_;
  std::optional<Client> client_;
  std::string step_ = "starting a server";
  std::string text_;
  bool large_ = false;
  std::optional<Errc> failure_;
};

ClientOptions trial_options(const Arguments& arguments) {
  ClientOptions options = arguments.client_options();
  options.timeout = arguments.timeout.value_or(3s);
  return options;
}

bool is_wanted(Transport transport, const Arguments& arguments) {
  if (transport == Transport::rdma && effective_encrypt(arguments.encrypt) == Encrypt::always) return false;
  const Transport named = effective_transport(arguments.transport);
  return named == Transport::automatic || named == transport;
}

void try_loopback(DoctorReport& report, const Arguments& arguments, Transport transport, const std::string& subject,
                  const std::string& host, std::optional<unsigned> gpu, Encrypt encrypt = Encrypt::automatic) {
  if (!is_wanted(transport, arguments)) return;
  ClientOptions options = trial_options(arguments);
  options.token = format_id(random_id()) + format_id(random_id());  // The port is open to the network for a moment.
  options.encrypt = encrypt;
  std::optional<Server> server;
  const auto start = [&] {
    server.emplace(ServerOptions{.listen = {HostAndPort{host, 0}.to_string()},
                                 .token = options.token,
                                 .transport = transport,
                                 .threads = 1,
                                 .max_clients = 2,
                                 .limits = arguments.limits,
                                 .encrypt = encrypt});
    server->publish("doctor", Region::create(large_transfer / 2));
    server->start();
    return server->addresses().at(0);
  };
  Trial trial(options, transport);
  std::string way;
  const bool passed = trial.run(start, [&](Trial& steps, const Connection& connection) {
    const RemoteRegion region = steps.open(connection, "doctor");
    if (gpu) {
      steps.write_and_read_on_gpu(region, *gpu);
      way = "; way: " + connection.info().gpu_way;
      return;
    }
    steps.write_and_read(region, small_transfer);
    steps.write_and_read(region, region.size());
    steps.call(connection, region.size());
  });
  // A GPU that is full, or is another program's alone, keeps nothing else from working.
  const Finding::Level bad =
      gpu && trial.failure() != Errc::corrupt ? Finding::Level::warning : Finding::Level::problem;
  report.add(passed ? Finding::Level::ok : bad,
             gpu ? fmt::format("GPU {} by {}", *gpu, subject) : subject + " loopback", trial.text() + way);
}

void try_connections(DoctorReport& report, const Arguments& arguments, std::optional<unsigned> gpu) {
  for (const DeviceInfo& device : report.devices) {
    for (const PortInfo& port : device.ports) {
      if (!port.active || port.addresses.empty()) continue;
      try_loopback(report, arguments, Transport::rdma, fmt::format("{} port {}", device.name, port.number),
                   port.addresses.front(), gpu);
    }
  }
  try_loopback(report, arguments, Transport::tcp, "tcp", "127.0.0.1", gpu);
}

void probe_server(Trial& trial, const Connection& connection, Transport transport) {
  const std::vector<RegionInfo> regions = trial.list(connection);
  const auto largest = std::max_element(regions.begin(), regions.end(),
                                        [](const auto& left, const auto& right) { return left.size < right.size; });
  std::optional<RemoteRegion> region;
  if (largest != regions.end()) region = trial.open(connection, largest->name);
  if (!region && transport == Transport::local) fail(Errc::no_device, "the server has no region to map");
  for (const std::uint64_t size : {small_transfer, large_transfer}) {
    std::vector<std::byte> space(region ? std::min(size, region->size()) : 0);
    if (region) trial.read(*region, space);
    if (transport != Transport::local) trial.call(connection, std::min(size, connection.info().max_payload));
  }
}

}  // namespace

void examine_loopback(DoctorReport& report, const Arguments& arguments) {
  try_connections(report, arguments, std::nullopt);
  try_loopback(report, arguments, Transport::tcp, "encrypted tcp", "127.0.0.1", std::nullopt, Encrypt::always);
  try_loopback(report, arguments, Transport::local, "local", "127.0.0.1", std::nullopt);
}

void examine_gpus(DoctorReport& report, const Arguments& arguments) {
  std::vector<GpuInfo> all;
  try {
    all = gpus();
  } catch (const Error& error) {
    return report.add(Finding::Level::note, "GPUs", error.what());
  }
  for (const GpuInfo& gpu : all) {
    report.add(Finding::Level::ok, fmt::format("GPU {}", gpu.number),
               fmt::format("{}, {}, driver for CUDA {}", gpu.name, format_size(gpu.memory), gpu.driver));
    try_connections(report, arguments, gpu.number);
  }
}

void examine_peer(DoctorReport& report, const Arguments& arguments) {
  std::vector<std::pair<Transport, Trial>> trials;
  bool reached = false;
  for (const Transport transport : {Transport::rdma, Transport::tcp, Transport::local}) {
    if (!is_wanted(transport, arguments)) continue;
    if (transport == Transport::local && !trials.empty() && !reached) continue;  // It needs one of the others.
    Trial& trial = trials.emplace_back(transport, Trial(trial_options(arguments), transport)).second;
    reached |= trial.run([&] { return arguments.target; },
                         [&](Trial& steps, const Connection& server) { probe_server(steps, server, transport); });
  }
  for (const auto& [transport, trial] : trials) {
    const bool expected = transport == Transport::local || (transport == Transport::rdma && report.devices.empty());
    Finding::Level level = reached ? Finding::Level::warning : Finding::Level::problem;
    if (expected && trials.size() > 1) level = Finding::Level::note;
    report.add(trial.failure() ? level : Finding::Level::ok,
               fmt::format("{} to {}", to_string(transport), arguments.target), trial.text());
  }
}

void run_doctor(const Arguments& arguments) {
  if (!arguments.target.empty() && !arguments.target.starts_with('@')) HostAndPort::parse(arguments.target);
  DoctorReport report;
  examine_host(report);
  examine_loopback(report, arguments);
  examine_gpus(report, arguments);
  if (!arguments.target.empty()) examine_peer(report, arguments);
  if (arguments.transport == Transport::rdma && report.devices.empty() && report.problems() == 0) {
    report.add(Finding::Level::problem, "rdma", "it was asked for, but there is no device; leave out --transport");
  }
  print(format_report(report, arguments.json));
  if (report.problems() > 0) throw Reported(Errc::system, "found " + counted(report.problems(), "problem"));
}

}  // namespace longarm::cli
