#include "registry/entry.hpp"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <tuple>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/socket_address.hpp"
#include "base/text.hpp"
#include "registry/registry.hpp"

namespace longarm::registry {
namespace {

constexpr unsigned entry_version = 1;
constexpr std::size_t max_addresses = 64;

std::uint64_t parse_server_id(const std::string& text) {
  std::uint64_t id = 0;
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, id, 16);
  if (parsed.ec != std::errc() || parsed.ptr != end || id == 0) fail(Errc::registry, "its server_id is not an ID");
  return id;
}

std::vector<std::string> parse_addresses(const nlohmann::json& list) {
  if (!list.is_array() || list.empty() || list.size() > max_addresses) {
    fail(Errc::registry, "it must list 1 to {} addresses", max_addresses);
  }
  auto addresses = list.get<std::vector<std::string>>();
  for (const std::string& address : addresses) {
    if (printable(address) != address || address.starts_with('@')) {
      fail(Errc::registry, "{} is not an address", quote(address));
    }
    HostAndPort::parse(address);
  }
  return addresses;
}

}  // namespace

void check_service_name(std::string_view name) {
  constexpr std::size_t longest = 128;
  if (name.empty() || name.size() > longest) {
    fail(Errc::invalid_argument, "a service name has 1 to {} bytes, and this one has {}", longest, name.size());
  }
  if (name.find_first_of("/@ \\") != std::string_view::npos || printable(name) != name) {
    fail(Errc::invalid_argument, "service name {} must be printable UTF-8 without '/', '\\', '@' or a space",
         quote(name));
  }
}

std::string entry_key(const ServiceInfo& service) { return fmt::format("{}@{:016x}", service.name, service.server_id); }

std::string encode_entry(const Entry& entry) {
  std::vector<std::string> addresses = entry.service.addresses;
  addresses.resize(std::min(addresses.size(), max_addresses));
  nlohmann::json fields{{"version", entry_version},
                        {"name", entry.service.name},
                        {"server_id", fmt::format("{:016x}", entry.service.server_id)},
                        {"addresses", addresses},
                        {"joined", entry.joined}};
  if (!entry.service.labels.empty()) fields["labels"] = entry.service.labels;
  return fields.dump() + "\n";
}

std::size_t encoded_label_size(const std::string& key, const std::string& value) {
  return nlohmann::json::array({key, value}).dump().size();
}

std::optional<Entry> decode_entry(std::string_view key, std::string_view text) {
  try {
    if (text.size() > max_entry_size) fail(Errc::registry, "it is longer than {} bytes", max_entry_size);
    const auto fields = nlohmann::json::parse(text);
    const nlohmann::json& version = fields.at("version");
    if (!version.is_number_unsigned() || version == 0) fail(Errc::registry, "its version is not a count from 1");
    if (version.get<std::uint64_t>() > entry_version) {
      log(LogLevel::warning, "skipping registry entry {}: it has version {} and this Longarm reads {}; upgrade it",
          quote(key), version.get<std::uint64_t>(), entry_version);
      return std::nullopt;
    }

    Entry entry;
    entry.service.name = fields.at("name").get<std::string>();
    check_service_name(entry.service.name);
    entry.service.server_id = parse_server_id(fields.at("server_id").get<std::string>());
    entry.service.addresses = parse_addresses(fields.at("addresses"));
    entry.service.labels = fields.value("labels", entry.service.labels);
    if (const auto joined = fields.find("joined"); joined != fields.end() && joined->is_number_unsigned()) {
      entry.joined = joined->get<std::uint64_t>();
    }
    if (entry_key(entry.service) != key) fail(Errc::registry, "it describes {}", quote(entry_key(entry.service)));
    return entry;
  } catch (const std::exception& error) {
    log(LogLevel::warning, "skipping registry entry {}: {:.200}", quote(key), error.what());
    return std::nullopt;
  }
}

void warn_of_loopback(const ServiceInfo& service, std::string_view registry) {
  for (const std::string& text : service.addresses) {
    const std::optional<SocketAddress> address = HostAndPort::parse(text).numeric();
    if (!address || !address->is_loopback()) continue;
    return log(LogLevel::warning,
               "service {} goes into registry {} with the loopback address {}, which no other host can reach; to serve "
               "other hosts, listen on 0.0.0.0 or on an address of their network",
               service.name, registry, text);
  }
}

std::vector<ServiceInfo> in_join_order(std::vector<Entry> entries) {
  const auto rank = [](const Entry& entry) {
    return std::tie(entry.service.name, entry.joined, entry.service.server_id);
  };
  std::sort(entries.begin(), entries.end(), [&](const Entry& a, const Entry& b) { return rank(a) < rank(b); });
  std::vector<ServiceInfo> services;
  services.reserve(entries.size());
  for (Entry& entry : entries) services.push_back(std::move(entry.service));
  return services;
}

}  // namespace longarm::registry
