#pragma once
// The stored form of an entry, which all registries share. See docs/reference/registries.md.

#include <longarm/status.hpp>
#include <optional>

namespace longarm::registry {

inline constexpr std::size_t max_entry_size = 16_KiB;
/// The most entries that one listing may match.
inline constexpr std::size_t max_listed = 50'000;

struct Entry {
  ServiceInfo service;
  std::uint64_t joined = 0;  ///< Orders the servers of one name.
};

/// `NAME@ID`, under which a server's entry is stored.
std::string entry_key(const ServiceInfo& service);

std::string encode_entry(const Entry& entry);
std::size_t encoded_label_size(const std::string& key, const std::string& value);

/// Nothing, after a log line, if `text` is malformed, is of a newer version or doesn't belong under `key`.
std::optional<Entry> decode_entry(std::string_view key, std::string_view text);

/// Logs a warning if the service has a loopback address. For a registry that other hosts may share.
void warn_of_loopback(const ServiceInfo& service, std::string_view registry);

/// By name, and then in the order of joining.
std::vector<ServiceInfo> in_join_order(std::vector<Entry> entries);

}  // namespace longarm::registry
