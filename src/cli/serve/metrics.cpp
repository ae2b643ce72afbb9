#include "cli/serve/metrics.hpp"

#include <httplib.h>

#include <filesystem>
#include <fstream>

#include "base/error.hpp"
#include "base/fields.hpp"
#include "base/host.hpp"
#include "base/socket_address.hpp"
#include "cli/output/reports.hpp"

namespace longarm::cli {
namespace {

constexpr std::uint16_t default_metrics_port = 9471;

struct Label {
  std::string name;
  std::string value;
};
using Labels = std::vector<Label>;

std::string label_text(const Labels& labels) {
  std::string text;
  for (const auto& [name, value] : labels) {
    text += (text.empty() ? "{" : ",") + name + "=\"";
    for (const char letter : value) {
      if (letter == '\\' || letter == '"' || letter == '\n') text += '\\';
      text += letter == '\n' ? 'n' : letter;
    }
    text += '"';
  }
  return text.empty() ? text : text + '}';
}

/// One scrape's samples, in Prometheus's text format.
class Samples {
 public:
  template <class Number>
  void add(const std::string& name, const std::string& help, Number value, const Labels& labels = {}) {
    std::string& family = families_[name];
    if (family.empty()) {
      family = fmt::format("# HELP longarm_{0} {1}\n# TYPE longarm_{0} {2}\n", name, help,
                           name.ends_with("_total") ? "counter" : "gauge");
    }
    family += fmt::format("longarm_{}{} {}\n", name, label_text(labels), static_cast<double>(value));
  }

  /// Those of a report's fields that are metrics.
  void add_fields(const Report auto& report, const Labels& labels = {}, const std::string& prefix = "") {
    fields(report, [&]<class Field>(const char*, const Field& field, auto... metric) {
      if constexpr (std::is_same_v<Field, Duration>) {
        (add_field(prefix, metric, std::chrono::duration<double>(field).count(), labels), ...);
      } else {
        (add_field(prefix, metric, field, labels), ...);
      }
    });
  }

  [[nodiscard]] std::string text() const {
    std::string all;
    for (const auto& [name, family] : families_) all += family;
    return all;
  }

 private:
  void add_field(const std::string& prefix, const Metric& metric, auto value, Labels labels) {
    if (metric.label != nullptr) labels.push_back({metric.label, metric.label_value});
    add(prefix + metric.name, metric.help, value, labels);
  }

  std::map<std::string, std::string> families_;
};

void add_clients(Samples& samples, const ServerStatus& status) {
  for (const Transport transport : {Transport::rdma, Transport::tcp}) {
    const auto count = std::count_if(status.clients.begin(), status.clients.end(),
                                     [&](const ConnectionInfo& client) { return client.transport == transport; });
    samples.add("clients", "Connected clients.", count, {{"transport", std::string(to_string(transport))}});
  }
  samples.add("encrypted_clients", "Those whose connections are encrypted.",
              std::ranges::count(status.clients, true, &ConnectionInfo::encrypted));
  samples.add(
      "plain_remote_clients", "Those on other hosts whose connections are not encrypted, RDMA included.",
      std::ranges::count_if(status.clients, [](const auto& client) { return !client.encrypted && !client.same_host; }));
  samples.add("call_input_held_bytes", "Input held for unanswered calls.", status.call_input.used);
  samples.add("call_input_limit_bytes", "The quota for that input.", status.call_input.limit);
}

void add_regions(Samples& samples, const ServerStatus& status) {
  std::uint64_t bytes = 0;
  for (const RegionInfo& region : status.regions) bytes += region.size;
  samples.add("regions", "Published names.", status.regions.size());
  samples.add("region_bytes", "The sum of their sizes.", bytes);
  std::uint64_t held_bytes = 0;
  for (const HeldRegion& held : status.held) held_bytes += held.region.size;
  samples.add("held_regions", "Regions that have lost their names, and that clients still hold.", status.held.size());
  samples.add("held_region_bytes", "The sum of their sizes.", held_bytes);
}

void add_token(Samples& samples, const TokenUse& token, const ServerStatus& status) {
  const Label name{"token", token.name};
  samples.add("token_clients", "Connected clients with a token. The server's own has an empty name.",
              std::ranges::count(status.clients, token.name, &ConnectionInfo::token), {name});
  samples.add_fields(token.counters, {name}, "token_");
}

void add_saved(Samples& samples, const files::SavedRegions::Status& saved) {
  const Label name{"region", saved.name};
  samples.add("saves_total", "Times that a region was written to its file.", saved.saves, {name});
  samples.add("saves_failed_total", "Times that this failed.", saved.failures, {name});
  samples.add("saved_timestamp_seconds", "When the file was last known to have all that had been written.",
              std::chrono::duration<double>(saved.current_at.time_since_epoch()).count(), {name});
}

// A server never sees one-sided traffic, but the device counts it, along with that of every other process.
void add_port_counters(Samples& samples, const std::string& device) {
  namespace fs = std::filesystem;
  std::error_code absent;
  for (const fs::path& port : fs::directory_iterator(fs::path("/sys/class/infiniband") / device / "ports", absent)) {
    for (const char* group : {"counters", "hw_counters"}) {
      for (const fs::path& file : fs::directory_iterator(port / group, absent)) {
        std::uint64_t value = 0;
        if (file.filename() == "lifespan" || !(std::ifstream(file) >> value)) continue;
        samples.add("port_counter_total", "The kernel's counters for a device's port, from all processes.", value,
                    {{"device", device}, {"port", port.filename()}, {"group", group}, {"counter", file.filename()}});
      }
    }
  }
}

void add_device(Samples& samples, const DeviceStatus& device) {
  const Label name{"device", device.name};
  samples.add_fields(device, {name});
  for (const auto& [resource, use] : resources_of(device)) {
    samples.add("device_resources", "What the server uses of a device.", use.used, {name, {"resource", resource}});
    samples.add("device_resources_limit", "What it may use.", use.limit, {name, {"resource", resource}});
  }
  if (device.transport == Transport::rdma && device.up) add_port_counters(samples, device.name);
}

/// Empty if it is ready.
std::string why_not_ready(const Server& server, const ServerStatus& status) {
  if (server.addresses().empty()) return "not ready";
  for (const DeviceStatus& device : status.devices) {
    if (!device.up) return "not ready: device " + device.name + " is down";
  }
  return "";
}

std::string scrape(const Server& server, const HostedStores& stores, const files::SavedRegions& saved) {
  const ServerStatus status = server.status();
  Samples samples;
  samples.add("info", "The version and the service name.", 1, {{"version", status.version}, {"service", status.name}});
  samples.add("ready", "Whether clients can connect, on every device.", why_not_ready(server, status).empty());
  samples.add_fields(status);
  samples.add_fields(status.counters);
  samples.add("pinned_bytes", "Memory that counts against the locked-memory limit.", locked_memory_in_use());
  add_clients(samples, status);
  add_regions(samples, status);
  for (const TokenUse& token : status.tokens) add_token(samples, token, status);
  for (const RegionUse& use : status.use) samples.add_fields(use, {{"token", use.token}, {"region", use.name}});
  for (const files::SavedRegions::Status& region : saved.status()) add_saved(samples, region);
  for (const StoreStatus& store : stores.status()) samples.add_fields(store, {{"store", store.name}});
  for (const BucketStatus& bucket : status.buckets) samples.add_fields(bucket, {{"bucket", bucket.name}});
  for (const DeviceStatus& device : status.devices) add_device(samples, device);
  return samples.text();
}

}  // namespace

MetricsEndpoint::MetricsEndpoint(std::string_view address, const Server& server, const HostedStores& stores,
                                 const files::SavedRegions& saved)
    : http_(std::make_unique<httplib::Server>()) {
  http_->Get("/metrics", [&server, &stores, &saved](const httplib::Request&, httplib::Response& response) {
    response.set_content(scrape(server, stores, saved), "text/plain; version=0.0.4; charset=utf-8");
  });
  http_->Get("/ready", [&server](const httplib::Request&, httplib::Response& response) {
    const std::string obstacle = why_not_ready(server, server.status());
    response.status = obstacle.empty() ? 200 : 503;
    response.set_content((obstacle.empty() ? "ready" : obstacle) + "\n", "text/plain");
  });
  http_->set_pre_routing_handler([](const httplib::Request& request, httplib::Response& response) {
    if (request.method == "GET" || request.method == "HEAD") return httplib::Server::HandlerResponse::Unhandled;
    response.status = 405;  // Before a body of any length is read.
    return httplib::Server::HandlerResponse::Handled;
  });
  // An open connection holds a thread, and delays stopping.
  http_->set_keep_alive_max_count(1).set_keep_alive_timeout(1).set_read_timeout(1);
  http_->new_task_queue = [] { return new httplib::ThreadPool(4); };
  // httplib's own choice, SO_REUSEPORT, would let a second server share the port unnoticed.
  http_->set_socket_options([](int socket) {
    const int on = 1;
    check(setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on), "set SO_REUSEADDR");
  });

  const SocketAddress wanted = HostAndPort::parse(address, default_metrics_port).resolve().front();
  const int port = wanted.port() == 0 ? http_->bind_to_any_port(wanted.host()) : wanted.port();
  if (port < 0 || (wanted.port() != 0 && !http_->bind_to_port(wanted.host(), port))) {
    const int reason = errno;
    throw errno_error("listen for metrics on " + wanted.to_string(), reason);
  }
  address_ = wanted.with_port(static_cast<std::uint16_t>(port)).to_string();

  // `stop` is lost on a server that isn't running yet.
  const auto ended = std::make_shared<std::atomic<bool>>(false);
  thread_ = std::jthread([this, ended] {
    http_->listen_after_bind();
    *ended = true;
  });
  while (!http_->is_running() && !*ended) std::this_thread::sleep_for(1ms);
}

MetricsEndpoint::~MetricsEndpoint() { http_->stop(); }

}  // namespace longarm::cli
