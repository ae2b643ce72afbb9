// The reports as JSON. Fields may be added, but none is ever removed or changed.

#include <nlohmann/json.hpp>

#include "base/base64.hpp"
#include "cli/output/reports.hpp"

namespace longarm::cli {
namespace {

using Json = nlohmann::json;

// In ASCII, so that no name can reach a terminal as a control sequence.
std::string json_line(const Json& value) { return value.dump(-1, ' ', true, Json::error_handler_t::replace) + "\n"; }

double in_seconds(std::chrono::nanoseconds duration) { return std::chrono::duration<double>(duration).count(); }

double per_second(std::uint64_t count, std::chrono::nanoseconds elapsed) {
  return static_cast<double>(count) / in_seconds(std::max(elapsed, 1ns));
}

Json encode(const ResourceUse& use) { return {{"used", use.used}, {"limit", use.limit}}; }

Json encode(const RegionInfo& region) {
  return {{"name", region.name},
          {"size", region.size},
          {"access", name_of(region.access)},
          {"id", format_id(region.id)},
          {"digest", region.digest.empty() ? Json() : Json(region.digest)},
          {"on_gpu", region.on_gpu},
          {"executable", region.executable}};
}

Json encode(const HeldRegion& held) {
  Json value = encode(held.region);
  value["holders"] = held.holders;
  return value;
}

Json encode(const ServiceInfo& service) {
  return {{"name", service.name}, {"server_id", format_id(service.server_id)}, {"addresses", service.addresses}};
}

Json encode(const ListenerInfo& listener) {
  return {{"address", listener.address}, {"transport", to_string(listener.transport)}, {"device", listener.device}};
}

Json encode(const LinkInfo& link) {
  return {{"address", link.address},
          {"transport", to_string(link.transport)},
          {"device", link.device},
          {"up", link.up},
          {"bytes", link.bytes}};
}

Json encode(const ConnectionInfo& client) {
  return {{"peer", client.peer},
          {"transport", to_string(client.transport)},
          {"device", client.device},
          {"read_depth", client.read_depth},
          {"server_read_depth", client.server_read_depth},
          {"queue_depth", client.queue_depth},
          {"credits", client.credits},
          {"shared_memory", client.shared_memory},
          {"token", client.token}};
}

Json encode(const DeviceStatus& device) {
  Json value{{"name", device.name},
             {"transport", to_string(device.transport)},
             {"up", device.up},
             {"registered_bytes", device.registered_bytes},
             {"registrations_made", device.registrations_made},
             {"gpu_way", device.gpu_way}};
  for (const auto& [name, use] : resources_of(device)) value[name] = encode(use);
  return value;
}

Json encode(const ServerCounters& total) {
  return {{"connections_accepted", total.connections_accepted},
          {"refused_full", total.refused_full},
          {"refused_unauthenticated", total.refused_unauthenticated},
          {"refused_other", total.refused_other},
          {"clients_dropped", total.clients_dropped},
          {"calls", total.calls},
          {"calls_failed", total.calls_failed},
          {"call_input_bytes", total.call_input_bytes},
          {"call_output_bytes", total.call_output_bytes},
          {"atomics", total.atomics},
          {"requests_refused", total.requests_refused}};
}

Json encode(const TokenUse& token) { return {{"name", token.name}, {"counters", encode(token.counters)}}; }

Json encode(const RegionUse& use) {
  return {{"token", use.token},   {"name", use.name},
          {"opens", use.opens},   {"atomics", use.atomics},
          {"reads", use.reads},   {"read_bytes", use.read_bytes},
          {"writes", use.writes}, {"written_bytes", use.written_bytes}};
}

Json encode(const TransferReport& report) {
  return {{"transport", to_string(report.transport)},
          {"fallback_reason", report.fallback_reason},
          {"regions", report.regions},
          {"bytes", report.bytes},
          {"seconds", in_seconds(report.elapsed)},
          {"bytes_per_second", per_second(report.bytes, report.elapsed)}};
}

Json encode(const StoreStatus& store) {
  return {{"name", store.name},           {"capacity", store.capacity}, {"used", store.used},
          {"keys", store.keys},           {"max_keys", store.max_keys}, {"puts", store.puts},
          {"evictions", store.evictions}, {"hits", store.hits}};
}

Json encode(const PortInfo& port) {
  return {{"number", port.number},         {"active", port.active}, {"state", port.state},
          {"link_layer", port.link_layer}, {"mtu", port.mtu},       {"interface", port.interface},
          {"addresses", port.addresses}};
}

Json encode(const Finding& finding) {
  return {{"level", name_of(finding.level)}, {"subject", finding.subject}, {"text", finding.text}};
}

Json encode(const DeviceInfo& device);

template <class T>
Json encode(const std::vector<T>& items) {
  Json list = Json::array();
  for (const T& item : items) list.push_back(encode(item));
  return list;
}

Json encode(const DeviceInfo& device) {
  Json limits = Json::object();
  for (const auto& [name, value] : limits_of(device)) limits[name] = value;
  return {{"name", device.name}, {"limits", limits}, {"ports", encode(device.ports)}};
}

Json encode(const StatusReport& report) {
  const ServerStatus& status = report.server;
  return {{"version", status.version},
          {"name", status.name},
          {"id", format_id(status.id)},
          {"uptime_seconds", in_seconds(status.uptime)},
          {"threads", status.threads},
          {"max_clients", status.max_clients},
          {"offers_local", status.offers_local},
          {"needs_token", status.needs_token},
          {"call_input", encode(status.call_input)},
          {"counters", encode(status.counters)},
          {"listeners", encode(status.listeners)},
          {"regions", encode(status.regions)},
          {"stores", encode(report.stores)},
          {"held", encode(status.held)},
          {"buffer_bytes", status.buffer_bytes},
          {"tokens", encode(status.tokens)},
          {"use", encode(status.use)},
          {"clients", encode(status.clients)},
          {"devices", encode(status.devices)}};
}

}  // namespace

std::string as_json(const std::vector<RegionInfo>& regions) { return json_line({{"regions", encode(regions)}}); }

std::string as_json(const std::vector<ServiceInfo>& services) { return json_line({{"services", encode(services)}}); }

std::string as_json(const ServiceReport& report) {
  Json value = encode(report.servers.front());
  Json& others = value["others"] = Json::array();
  for (const StatusReport& other : std::span(report.servers).subspan(1)) others.push_back(encode(other));
  for (const auto& [address, why] : report.silent) others.push_back({{"address", address}, {"error", why}});
  return json_line(value);
}

std::string as_json(const ValueReport& report) {
  Json value{{"bytes", report.size}};
  if (report.value) value["value_base64"] = to_base64(*report.value);
  return json_line(value);
}

std::string as_json(const ServeReport& report) {
  Json value = encode(report.status);
  value["addresses"] = report.addresses;
  value["metrics"] = report.metrics.empty() ? Json() : Json(report.metrics);
  return json_line(value);
}

std::string as_json(const BenchReport& report) {
  return json_line({{"operation", report.operation},
                    {"transport", to_string(report.transport)},
                    {"fallback_reason", report.fallback_reason},
                    {"size", report.size},
                    {"batch", report.batch},
                    {"clients", report.clients},
                    {"connect_seconds", in_seconds(report.connecting)},
                    {"seconds", in_seconds(report.elapsed)},
                    {"operations", report.operations},
                    {"ops_per_second", per_second(report.operations, report.elapsed)},
                    {"bytes_per_second", per_second(report.operations * report.size, report.elapsed)},
                    {"p50_us", report.p50_us},
                    {"p99_us", report.p99_us},
                    {"shared_memory", report.shared_memory},
                    {"links", encode(report.links)}});
}

std::string as_json(const DoctorReport& report) {
  return json_line(
      {{"ok", report.problems() == 0}, {"devices", encode(report.devices)}, {"findings", encode(report.findings)}});
}

std::string as_json(const TokenReport& report) { return json_line({{"token", report.token}}); }

std::string as_json(const TransferReport& report) { return json_line(encode(report)); }

std::string as_json(const SyncReport& report) {
  Json value = encode(report.fetched);
  value["unchanged"] = report.unchanged;
  value["deleted"] = report.deleted;
  return json_line(value);
}

std::string as_json(const CheckReport& report) {
  return json_line({{"ok", true},
                    {"regions", report.regions},
                    {"copies", report.copies},
                    {"stores", report.stores},
                    {"tokens", report.tokens}});
}

std::string as_json(const Error& error) {
  return json_line(
      {{"error", {{"code", error.code().value()}, {"kind", error.code().message()}, {"message", error.what()}}}});
}

std::string as_json(const Reply& reply) {
  return json_line(
      {{"result_base64", to_base64(reply.result)}, {"output_base64", to_base64(ConstBytes(reply.output).text())}});
}

}  // namespace longarm::cli
