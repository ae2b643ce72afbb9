// The reports as JSON. Fields may be added, but none is ever removed or changed.

#include <nlohmann/json.hpp>

#include "base/base64.hpp"
#include "base/fields.hpp"
#include "base/settings.hpp"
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

template <class T>
Json encode(const T& value)
  requires(!Report<T>)
{
  if constexpr (std::is_same_v<T, Transport> || std::is_same_v<T, Encrypt>) {
    return to_string(value);
  } else if constexpr (std::is_same_v<T, Access>) {
    return name_of(value);
  } else if constexpr (std::is_same_v<T, WallTime>) {
    return in_seconds(value.time_since_epoch());
  } else {
    return value;
  }
}

Json encode(const Limits& limits) {
  Json all = Json::object();
  for (const LimitField& limit : limit_fields()) all[std::string(limit.name)] = (limits.*limit.field).value_or(0);
  return all;
}

Json encode(const Finding& finding) {
  return {{"level", name_of(finding.level)}, {"subject", finding.subject}, {"text", finding.text}};
}

template <Report T>
Json encode(const T& report);

template <class T>
Json encode(const std::vector<T>& items) {
  Json list = Json::array();
  for (const T& item : items) list.push_back(encode(item));
  return list;
}

template <Report T>
Json encode(const T& report) {
  Json object = Json::object();
  fields(report, [&]<class Field>(const std::string& name, const Field& field, auto...) {
    if constexpr (std::is_same_v<Field, Duration>) {
      object[name + "_seconds"] = in_seconds(field);
    } else if constexpr (std::is_same_v<Field, std::uint64_t>) {
      object[name] = name == "id" || name == "server_id" ? Json(format_id(field)) : Json(field);
    } else if constexpr (std::is_same_v<Field, std::string>) {
      object[name] = name == "digest" && field.empty() ? Json() : Json(field);
    } else if constexpr (std::is_same_v<Field, RegionInfo>) {
      object.update(encode(field));
    } else {
      object[name] = encode(field);
    }
  });
  return object;
}

Json encode(const TransferReport& report) {
  return {{"transport", to_string(report.transport)},
          {"fallback_reason", report.fallback_reason},
          {"regions", report.regions},
          {"bytes", report.bytes},
          {"seconds", in_seconds(report.elapsed)},
          {"bytes_per_second", per_second(report.bytes, report.elapsed)}};
}

Json encode(const StatusReport& report) {
  Json value = encode(report.server);
  value["stores"] = encode(report.stores);
  return value;
}

}  // namespace

std::string as_json(const std::vector<RegionInfo>& regions) { return json_line({{"regions", encode(regions)}}); }

std::string as_json(const std::vector<ServiceInfo>& services) { return json_line({{"services", encode(services)}}); }

std::string as_json(const ServiceReport& report) {
  Json value = encode(report.servers.front());
  value["store_totals"] = encode(report.store_totals());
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

std::string as_json(const PushReport& report) {
  Json value = encode(report.result);
  value["seconds"] = std::chrono::duration<double>(report.elapsed).count();
  return json_line(value);
}

std::string as_json(const RemoveReport& report) { return json_line({{"deleted", report.count}}); }

std::string as_json(const CheckReport& report) {
  return json_line({{"ok", true},
                    {"regions", report.regions},
                    {"copies", report.copies},
                    {"stores", report.stores},
                    {"buckets", report.buckets},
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
