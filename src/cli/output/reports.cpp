#include "cli/output/reports.hpp"

#include <fmt/ranges.h>

#include <array>
#include <map>

#include "base/settings.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/output/terminal.hpp"

namespace longarm::cli {
namespace {

std::string format_use(const ResourceUse& use) { return fmt::format("{} of {}", use.used, use.limit); }

std::string listeners_text(const ServerStatus& status) {
  std::map<std::string, std::string> transports;
  for (const ListenerInfo& listener : status.listeners) {
    std::string& names = transports.try_emplace(listener.address, status.offers_local ? "local" : "").first->second;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", to_string(listener.transport));
    if (listener.transport == Transport::rdma) names += fmt::format(" ({})", listener.device);
  }
  std::string text;
  for (const auto& [address, names] : transports) {
    text += printable(fmt::format("listening on {} by {}", address, names)) + "\n";
  }
  return text;
}

std::string clients_text(const std::vector<ConnectionInfo>& clients) {
  Table rows{
      {"CLIENT", "TRANSPORT", "ENCRYPTED", "DEVICE", "READ DEPTH", "SERVER READ DEPTH", "QUEUE DEPTH", "CREDITS"}};
  if (std::ranges::any_of(clients, [](const auto& client) { return !client.token.empty(); }))
    rows[0].emplace_back("TOKEN");
  for (const ConnectionInfo& client : clients) {
    rows.push_back({client.peer, std::string(to_string(client.transport)),
                    client.encrypted   ? "yes"
                    : client.same_host ? "no: this host"
                                       : "no",
                    client.device, std::to_string(client.read_depth), std::to_string(client.server_read_depth),
                    std::to_string(client.queue_depth), std::to_string(client.credits), client.token});
  }
  return format_table(rows);
}

/// Nothing if there are none, and otherwise a table with a blank line after it.
std::string held_text(const std::vector<HeldRegion>& regions) {
  if (regions.empty()) return "";
  Table rows{{"UNPUBLISHED", "SIZE", "ID", "HELD BY"}};
  for (const HeldRegion& held : regions) {
    constexpr std::size_t most_shown = 4;
    const std::size_t shown = std::min(held.holders.size(), most_shown);
    std::string holders = fmt::format("{}", fmt::join(std::span(held.holders).first(shown), " "));
    if (shown < held.holders.size()) holders += fmt::format(" and {} more", held.holders.size() - shown);
    rows.push_back({held.region.name, format_size(held.region.size), format_id(held.region.id), holders});
  }
  return format_table(rows) + "\n";
}

/// As `held_text`.
std::string buckets_text(const std::vector<BucketStatus>& buckets) {
  if (buckets.empty()) return "";
  Table rows{{"BUCKET", "KEPT", "USED", "RESERVED", "FILES", "UPLOADS", "COMMITS"}};
  for (const BucketStatus& bucket : buckets) {
    rows.push_back({bucket.name, bucket.on_disk ? "on disk" : "in memory",
                    fmt::format("{} of {}", format_size(bucket.used), format_size(bucket.capacity)),
                    format_size(bucket.reserved), std::to_string(bucket.files), std::to_string(bucket.uploads),
                    std::to_string(bucket.commits)});
  }
  return format_table(rows) + "\n";
}

std::string token_cell(const std::string& name) { return name.empty() ? "-" : name; }

/// As `held_text`. Without named tokens, the summary says it all.
std::string tokens_text(const ServerStatus& status) {
  if (std::ranges::all_of(status.tokens, [](const TokenUse& token) { return token.name.empty(); })) return "";
  Table rows{{"TOKEN", "CLIENTS", "CALLS", "IN", "OUT", "REFUSED"}};
  for (const auto& [name, total] : status.tokens) {
    rows.push_back({token_cell(name), std::to_string(std::ranges::count(status.clients, name, &ConnectionInfo::token)),
                    std::to_string(total.calls), format_size(total.call_input_bytes),
                    format_size(total.call_output_bytes), std::to_string(total.requests_refused)});
  }
  return format_table(rows) + "\n";
}

/// As `held_text`.
std::string use_text(const std::vector<RegionUse>& uses) {
  if (uses.empty()) return "";
  Table rows{{"USE OF", "TOKEN", "OPENS", "ATOMICS", "READ BY TCP", "WRITTEN BY TCP"}};
  for (const RegionUse& use : uses) {
    rows.push_back({use.name, token_cell(use.token), std::to_string(use.opens), std::to_string(use.atomics),
                    format_size(use.read_bytes), format_size(use.written_bytes)});
  }
  return format_table(rows) + "\n";
}

std::string gpu_text(const ServerStatus& status) {
  const auto count = std::ranges::count_if(status.regions, &RegionInfo::on_gpu);
  if (count == 0) return "";
  Table rows{{"DEVICE", fmt::format("WAY TO THE {} ON A GPU", count == 1 ? "REGION" : "REGIONS")}};
  for (const DeviceStatus& device : status.devices) rows.push_back({device.name, device.gpu_way});
  return "\n" + format_table(rows);
}

std::string devices_text(const std::vector<DeviceStatus>& devices) {
  Table rows{{"DEVICE", "STATE", "QUEUE PAIRS", "REGISTRATIONS", "WINDOWS", "CQS", "SRQS", "REGISTERED"}};
  for (const DeviceStatus& device : devices) {
    rows.push_back({device.name, device.up ? "up" : "down"});
    for (const auto& resource : resources_of(device)) rows.back().push_back(format_use(resource.second));
    rows.back().push_back(format_size(device.registered_bytes));
  }
  return format_table(rows);
}

}  // namespace

std::size_t DoctorReport::problems() const {
  return std::count_if(findings.begin(), findings.end(),
                       [](const Finding& finding) { return finding.level == Finding::Level::problem; });
}

std::string_view name_of(Finding::Level level) {
  return std::array{"ok", "note", "warning", "problem"}.at(static_cast<std::size_t>(level));
}

std::string_view name_of(Access access) { return access == Access::read ? "read" : "read_write"; }

std::string format_id(std::uint64_t id) { return fmt::format("{:016x}", id); }

std::vector<std::pair<std::string, ResourceUse>> resources_of(const DeviceStatus& device) {
  return {{"queue_pairs", device.queue_pairs},
          {"registrations", device.registrations},
          {"windows", device.windows},
          {"completion_queues", device.completion_queues},
          {"shared_receive_queues", device.shared_receive_queues}};
}

std::vector<std::pair<std::string, std::uint64_t>> limits_of(const DeviceInfo& device) {
  std::vector<std::pair<std::string, std::uint64_t>> limits;
  for (const LimitField& limit : limit_fields()) limits.emplace_back(limit.name, (device.limits.*limit.field).value());
  return limits;
}

std::string as_text(const std::vector<RegionInfo>& regions) {
  Table rows{{"REGION", "SIZE", "ACCESS", "DIGEST"}};
  for (const RegionInfo& region : regions) {
    const std::string access = region.access == Access::read ? "read-only" : "writable";
    rows.push_back({region.name, format_size(region.size), access + (region.on_gpu ? ", GPU" : ""),
                    region.digest.empty() ? "-" : region.digest});
  }
  return format_table(rows);
}

std::string as_text(const std::vector<ServiceInfo>& services) {
  Table rows{{"SERVICE", "SERVER", "ADDRESSES"}};
  for (const ServiceInfo& service : services) {
    rows.push_back({service.name, format_id(service.server_id), fmt::format("{}", fmt::join(service.addresses, " "))});
  }
  return format_table(rows);
}

std::string encryption_text(const ServerStatus& status) {
  if (!status.needs_token) return "none, since there is no token";
  if (status.encrypt == Encrypt::always) return "always";
  return status.encrypt == Encrypt::never ? "only for clients that ask for it" : "tcp between hosts; not RDMA";
}

std::vector<StoreStatus> ServiceReport::store_totals() const {
  std::vector<StoreStatus> totals;
  for (const StatusReport& server : servers) {
    for (const StoreStatus& store : server.stores) {
      const auto total = std::ranges::find(totals, store.name, &StoreStatus::name);
      if (total == totals.end()) {
        totals.push_back(store);
        continue;
      }
      using S = StoreStatus;
      for (const auto count :
           {&S::capacity, &S::used, &S::keys, &S::max_keys, &S::puts, &S::evictions, &S::hits, &S::misses, &S::received,
            &S::disk_capacity, &S::disk_used, &S::disk_keys, &S::disk_hits})
        (*total).*count += store.*count;
    }
  }
  return totals;
}

std::string stores_text(const std::vector<StoreStatus>& stores) {
  if (stores.empty()) return "";
  const auto part_of = [](std::uint64_t part, std::uint64_t whole) {
    return fmt::format("{} of {}", format_size(part), format_size(whole));
  };
  Table rows{{"STORE", "USED", "KEYS", "PUTS", "EVICTIONS", "HITS", "MISSES", "HIT RATE"}};
  if (std::ranges::any_of(stores, &StoreStatus::disk_capacity))
    rows[0].insert(rows[0].end(), {"DISK", "DISK KEYS", "DISK HITS"});
  for (const StoreStatus& store : stores) {
    const double asked = static_cast<double>(store.hits) + static_cast<double>(store.misses);
    rows.push_back({store.name, part_of(store.used, store.capacity), format_use({store.keys, store.max_keys}),
                    std::to_string(store.puts), std::to_string(store.evictions), std::to_string(store.hits),
                    std::to_string(store.misses),
                    asked == 0 ? "-" : fmt::format("{:.1f}%", 100 * static_cast<double>(store.hits) / asked)});
    if (store.disk_capacity == 0) continue;
    rows.back().insert(rows.back().end(), {part_of(store.disk_used, store.disk_capacity),
                                           std::to_string(store.disk_keys), std::to_string(store.disk_hits)});
  }
  return format_table(rows) + "\n";
}

std::string as_text(const StatusReport& report) {
  const ServerStatus& status = report.server;
  const ServerCounters& total = status.counters;
  Table summary{
      {"server", format_id(status.id) + (status.name.empty() ? "" : " of @" + status.name)},
      {"version", status.version},
      {"up for", format_duration(status.uptime)},
      {"threads", std::to_string(status.threads)},
      {"token", status.needs_token ? "needed" : "not needed"},
      {"encryption", encryption_text(status)},
      {"clients", fmt::format("{} of {}; {} accepted, {} dropped", status.clients.size(), status.max_clients,
                              total.connections_accepted, total.clients_dropped)},
      {"refused", fmt::format("{} when full, {} unauthenticated, {} for other reasons", total.refused_full,
                              total.refused_unauthenticated, total.refused_other)},
      {"calls", fmt::format("{} ({} failed); {} in, {} out; holding {} of {}", total.calls, total.calls_failed,
                            format_size(total.call_input_bytes), format_size(total.call_output_bytes),
                            format_size(status.call_input.used), format_size(status.call_input.limit))},
      {"buffers", format_size(status.buffer_bytes)},
      {"atomics", std::to_string(total.atomics)}};
  if (status.hosts_registry) {
    summary.push_back({"registry", fmt::format("{}, {}", counted(status.registry_entries, "server"),
                                               counted(status.registry_watchers, "watcher"))});
  }
  return fmt::format("{}\n{}\n{}\n{}{}\n{}", format_table(summary), listeners_text(status), as_text(status.regions),
                     stores_text(report.stores) + buckets_text(status.buckets) + held_text(status.held) +
                         tokens_text(status) + use_text(status.use),
                     devices_text(status.devices) + gpu_text(status), clients_text(status.clients));
}

std::string as_text(const ServeReport& report) {
  const ServerStatus& status = report.status.server;
  std::string text = status.regions.empty() ? "" : as_text(status.regions);
  if (status.hosts_registry) text += "hosting a registry: set LONGARM_REGISTRY=longarm://ADDRESS for its users\n";
  if (text.empty()) text = "no regions: only calls are answered\n";
  for (const StoreStatus& store : report.status.stores) {
    text += fmt::format("store {} holds {}, in up to {}\n", printable(store.name), format_size(store.capacity),
                        counted(store.max_keys, "key"));
  }
  for (const BucketStatus& bucket : status.buckets) {
    text += fmt::format("bucket {} holds {} {}, and has {}\n", printable(bucket.name), format_size(bucket.capacity),
                        bucket.on_disk ? "on disk" : "in memory only", counted(bucket.files, "file"));
  }
  if (!status.name.empty()) text += fmt::format("registered as @{}\n", printable(status.name));
  if (!report.metrics.empty()) text += fmt::format("metrics at http://{}/metrics\n", report.metrics);
  return text + listeners_text(status);
}

std::string rates_text(const ServerStatus& earlier, const ServerStatus& now) {
  const Duration elapsed = std::max(now.uptime - earlier.uptime, 1ms);
  const auto counts = [&](std::uint64_t ServerCounters::*field) {
    const std::uint64_t more = now.counters.*field - std::min(now.counters.*field, earlier.counters.*field);
    return std::pair{more * 1000 / elapsed.count(), format_rate(more, elapsed)};
  };
  const auto moved = [&](std::uint64_t RegionUse::*field) {
    std::uint64_t more = 0;
    for (const RegionUse& use : now.use) more += use.*field;
    for (const RegionUse& use : earlier.use) more -= std::min(more, use.*field);
    return format_rate(more, elapsed);
  };
  return fmt::format("now: {} calls/s, {} in, {} out; {} atomics/s; by tcp {} read, {} written\n\n",
                     counts(&ServerCounters::calls).first, counts(&ServerCounters::call_input_bytes).second,
                     counts(&ServerCounters::call_output_bytes).second, counts(&ServerCounters::atomics).first,
                     moved(&RegionUse::read_bytes), moved(&RegionUse::written_bytes));
}

std::string as_text(const CheckReport& report) {
  return fmt::format(
      "no mistakes: {}, {}, {}{}\n", counted(report.regions, "region"),
      counted(report.stores, "store") + (report.buckets == 0 ? "" : ", " + counted(report.buckets, "bucket")),
      counted(report.tokens, "token"),
      report.copies == 0 ? "" : fmt::format("; not tried: {} to copy", counted(report.copies, "source")));
}

std::string as_text(const PushReport& report) {
  const PushResult& pushed = report.result;
  return fmt::format("{}: sent {} ({}), {} unchanged, {} deleted\n", printable(pushed.name),
                     counted(pushed.sent, "file"), format_size(pushed.bytes), pushed.unchanged, pushed.deleted);
}

std::string as_text(const RemoveReport& report) {
  return fmt::format("deleted {}\n", counted(report.count, report.noun));
}

std::string as_text(const SyncReport& report) {
  return fmt::format("fetched {} ({}), {} unchanged, {} deleted\n", counted(report.fetched.regions, "file"),
                     format_size(report.fetched.bytes), report.unchanged, report.deleted);
}

std::string as_text(const BenchReport& report) {
  const double seconds = std::chrono::duration<double>(report.elapsed).count();
  std::string links;
  for (const LinkInfo& link : report.links) {
    links += fmt::format("link to {} through {}: {}{}\n", link.address, link.device.empty() ? "no device" : link.device,
                         format_size(link.bytes), link.up ? "" : ", down");
  }
  const bool by_rings = report.shared_memory && report.transport != Transport::local;
  return fmt::format("{} {}, batch {}, {}, by {}\n{:.0f} operations/s, {}, p50 {:.2f} us, p99 {:.2f} us\n{}",
                     report.operation, format_size(report.size), report.batch, counted(report.clients, "client"),
                     by_rings ? "shared memory" : format_transport(report.transport, report.fallback_reason),
                     static_cast<double>(report.operations) / seconds,
                     format_rate(report.operations * report.size, report.elapsed), report.p50_us, report.p99_us, links);
}

std::string as_text(const DoctorReport& report) {
  Table rows;
  for (const Finding& finding : report.findings) {
    rows.push_back({std::string(name_of(finding.level)), finding.subject, finding.text});
  }
  return format_table(rows);
}

std::string as_text(const TokenReport& report) { return report.token + "\n"; }

}  // namespace longarm::cli
