#pragma once
// The fields of each report, named once. The wire, JSON, the metrics and Python all go by these tables.
//
// `fields(report, visit)` calls `visit(name, field)` for each, or `visit(name, field, metric)` if it is one.

#include <longarm/bucket.hpp>
#include <longarm/files.hpp>
#include <longarm/status.hpp>
#include <longarm/store.hpp>

namespace longarm {

/// By Prometheus's convention, a name that ends in `_total` is a counter.
struct Metric {
  const char* name;
  const char* help;
  const char* label = nullptr;  ///< If several fields share the name, this label tells them apart.
  const char* label_value = nullptr;
};

template <class Given, class Report>
concept Is = std::same_as<std::remove_const_t<Given>, Report>;

/// Each returns the report's name.
const char* fields(Is<RegionInfo> auto& of, const auto& visit) {
  visit("name", of.name);
  visit("size", of.size);
  visit("access", of.access);
  visit("id", of.id);
  visit("digest", of.digest);
  visit("on_gpu", of.on_gpu);
  visit("executable", of.executable);
  visit("published", of.published);
  return "RegionInfo";
}

const char* fields(Is<LinkInfo> auto& of, const auto& visit) {
  visit("address", of.address);
  visit("transport", of.transport);
  visit("device", of.device);
  visit("up", of.up);
  visit("bytes", of.bytes);
  return "LinkInfo";
}

const char* fields(Is<ConnectionInfo> auto& of, const auto& visit) {
  visit("peer", of.peer);
  visit("transport", of.transport);
  visit("device", of.device);
  visit("fallback_reason", of.fallback_reason);
  visit("connected", of.connected);
  visit("read_depth", of.read_depth);
  visit("server_read_depth", of.server_read_depth);
  visit("queue_depth", of.queue_depth);
  visit("credits", of.credits);
  visit("max_payload", of.max_payload);
  visit("server_id", of.server_id);
  visit("gpu_way", of.gpu_way);
  visit("shared_memory", of.shared_memory);
  visit("links", of.links);
  visit("token", of.token);
  visit("encrypted", of.encrypted);
  visit("same_host", of.same_host);
  return "ConnectionInfo";
}

const char* fields(Is<ResourceUse> auto& of, const auto& visit) {
  visit("used", of.used);
  visit("limit", of.limit);
  return "ResourceUse";
}

const char* fields(Is<DeviceStatus> auto& of, const auto& visit) {
  visit("name", of.name);
  visit("transport", of.transport);
  visit("up", of.up, Metric{"device_up", "Whether the device is usable."});
  visit("queue_pairs", of.queue_pairs);
  visit("registrations", of.registrations);
  visit("windows", of.windows);
  visit("completion_queues", of.completion_queues);
  visit("shared_receive_queues", of.shared_receive_queues);
  visit("registered_bytes", of.registered_bytes,
        Metric{"device_registered_bytes", "Memory registered with the device."});
  visit("registrations_made", of.registrations_made, Metric{"device_registrations_made_total", "Registrations made."});
  visit("gpu_way", of.gpu_way);
  return "DeviceStatus";
}

const char* fields(Is<ListenerInfo> auto& of, const auto& visit) {
  visit("address", of.address);
  visit("transport", of.transport);
  visit("device", of.device);
  return "ListenerInfo";
}

const char* fields(Is<ServerCounters> auto& of, const auto& visit) {
  const auto refused = [](const char* reason) {
    return Metric{"connections_refused_total", "Connections refused.", "reason", reason};
  };
  visit("connections_accepted", of.connections_accepted, Metric{"connections_accepted_total", "Connections accepted."});
  visit("refused_full", of.refused_full, refused("full"));
  visit("refused_unauthenticated", of.refused_unauthenticated, refused("unauthenticated"));
  visit("refused_other", of.refused_other, refused("other"));
  visit("clients_dropped", of.clients_dropped,
        Metric{"clients_dropped_total", "Clients dropped for breaking the protocol or stalling."});
  visit("calls", of.calls, Metric{"calls_total", "Calls received."});
  visit("calls_failed", of.calls_failed, Metric{"calls_failed_total", "Calls answered with an error."});
  visit("call_input_bytes", of.call_input_bytes, Metric{"call_input_bytes_total", "Payload received by calls."});
  visit("call_output_bytes", of.call_output_bytes, Metric{"call_output_bytes_total", "Payload sent by calls."});
  visit("atomics", of.atomics, Metric{"atomics_total", "Atomics run for clients, other than local ones."});
  visit("requests_refused", of.requests_refused, Metric{"requests_refused_total", "Requests that lacked a right."});
  return "ServerCounters";
}

const char* fields(Is<TokenUse> auto& of, const auto& visit) {
  visit("name", of.name);
  visit("counters", of.counters);
  return "TokenUse";
}

const char* fields(Is<RegionUse> auto& of, const auto& visit) {
  const auto seen = [](const char* operation) {
    return Metric{"region_operations_total", "Operations that the server saw. It sees reads and writes only on tcp.",
                  "operation", operation};
  };
  visit("token", of.token);
  visit("name", of.name);
  visit("opens", of.opens, seen("open"));
  visit("atomics", of.atomics, seen("atomic"));
  visit("reads", of.reads, seen("read"));
  visit("read_bytes", of.read_bytes, Metric{"region_read_bytes_total", "Bytes read, on tcp only."});
  visit("writes", of.writes, seen("write"));
  visit("written_bytes", of.written_bytes, Metric{"region_written_bytes_total", "Bytes written, on tcp only."});
  return "RegionUse";
}

const char* fields(Is<HeldRegion> auto& of, const auto& visit) {
  visit("region", of.region);
  visit("holders", of.holders);
  return "HeldRegion";
}

const char* fields(Is<BucketStatus> auto& of, const auto& visit) {
  visit("name", of.name);
  visit("capacity", of.capacity, Metric{"bucket_capacity_bytes", "A bucket's room for files."});
  visit("used", of.used, Metric{"bucket_used_bytes", "The room that its files take."});
  visit("reserved", of.reserved, Metric{"bucket_reserved_bytes", "Room held by uploads, and by readers of old files."});
  visit("files", of.files, Metric{"bucket_files", "Its files."});
  visit("uploads", of.uploads, Metric{"bucket_uploads", "Its open uploads."});
  visit("commits", of.commits, Metric{"bucket_commits_total", "Uploads, copies and removals that took effect."});
  visit("refused", of.refused, Metric{"bucket_refused_total", "Requests for room that it didn't have."});
  visit("on_disk", of.on_disk);
  return "BucketStatus";
}

const char* fields(Is<ServerStatus> auto& of, const auto& visit) {
  visit("version", of.version);
  visit("name", of.name);
  visit("id", of.id);
  visit("uptime", of.uptime, Metric{"uptime_seconds", "Time since the start."});
  visit("threads", of.threads);
  visit("max_clients", of.max_clients, Metric{"clients_limit", "The most clients at one time."});
  visit("offers_local", of.offers_local);
  visit("needs_token", of.needs_token);
  visit("call_input", of.call_input);
  visit("counters", of.counters);
  visit("listeners", of.listeners);
  visit("regions", of.regions);
  visit("clients", of.clients);
  visit("devices", of.devices);
  visit("held", of.held);
  visit("buffer_bytes", of.buffer_bytes, Metric{"buffer_bytes", "Memory in the buffers of calls, in use or idle."});
  visit("tokens", of.tokens);
  visit("use", of.use);
  visit("encrypt", of.encrypt);
  visit("hosts_registry", of.hosts_registry);
  visit("registry_entries", of.registry_entries, Metric{"registry_entries", "Servers in the hosted registry."});
  visit("registry_watchers", of.registry_watchers, Metric{"registry_watchers", "Requests that wait for it to change."});
  visit("buckets", of.buckets);
  return "ServerStatus";
}

const char* fields(Is<ClientStatus> auto& of, const auto& visit) {
  visit("connections", of.connections);
  visit("devices", of.devices);
  return "ClientStatus";
}

const char* fields(Is<ServiceInfo> auto& of, const auto& visit) {
  visit("name", of.name);
  visit("server_id", of.server_id);
  visit("addresses", of.addresses);
  visit("labels", of.labels);
  return "ServiceInfo";
}

const char* fields(Is<PortInfo> auto& of, const auto& visit) {
  visit("number", of.number);
  visit("active", of.active);
  visit("state", of.state);
  visit("link_layer", of.link_layer);
  visit("mtu", of.mtu);
  visit("interface", of.interface);
  visit("addresses", of.addresses);
  return "PortInfo";
}

const char* fields(Is<DeviceInfo> auto& of, const auto& visit) {
  visit("name", of.name);
  visit("limits", of.limits);
  visit("ports", of.ports);
  return "DeviceInfo";
}

const char* fields(Is<StoreStatus> auto& of, const auto& visit) {
  visit("name", of.name);
  visit("capacity", of.capacity, Metric{"store_capacity_bytes", "A store's room for values."});
  visit("used", of.used, Metric{"store_used_bytes", "The sum of its values' sizes."});
  visit("keys", of.keys, Metric{"store_keys", "Its keys."});
  visit("max_keys", of.max_keys, Metric{"store_keys_limit", "The most keys that it holds."});
  visit("puts", of.puts, Metric{"store_puts_total", "Values stored."});
  visit("evictions", of.evictions, Metric{"store_evictions_total", "Values evicted to make room."});
  visit("hits", of.hits, Metric{"store_hits_total", "Gets that found a value, as reported by clients."});
  visit("immutable", of.immutable);
  visit("misses", of.misses, Metric{"store_misses_total", "Keys that were not found, as reported by clients."});
  visit("received", of.received, Metric{"store_received_total", "Values that other servers handed over."});
  visit("copies", of.copies);
  visit("disk_capacity", of.disk_capacity, Metric{"store_disk_capacity_bytes", "A store's room on disk."});
  visit("disk_used", of.disk_used, Metric{"store_disk_used_bytes", "The size of its files."});
  visit("disk_keys", of.disk_keys, Metric{"store_disk_keys", "Its keys on disk."});
  visit("disk_hits", of.disk_hits, Metric{"store_disk_hits_total", "Values that came back from the disk."});
  return "StoreStatus";
}

const char* fields(Is<StoreServer> auto& of, const auto& visit) {
  visit("address", of.address);
  visit("transport", of.transport);
  visit("problem", of.problem);
  return "StoreServer";
}

const char* fields(Is<SyncResult> auto& of, const auto& visit) {
  visit("transport", of.transport);
  visit("fallback_reason", of.fallback_reason);
  visit("fetched", of.fetched);
  visit("unchanged", of.unchanged);
  visit("deleted", of.deleted);
  visit("bytes", of.bytes);
  return "SyncResult";
}

const char* fields(Is<PushResult> auto& of, const auto& visit) {
  visit("name", of.name);
  visit("sent", of.sent);
  visit("unchanged", of.unchanged);
  visit("deleted", of.deleted);
  visit("bytes", of.bytes);
  return "PushResult";
}

struct IgnoreFields {
  void operator()(const auto&...) const {}
};

template <class T>
concept Report = requires(T& of) { fields(of, IgnoreFields()); };

}  // namespace longarm
