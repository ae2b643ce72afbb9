#include "server/rights/status_view.hpp"

namespace longarm::detail {

std::vector<RegionInfo> as_seen_by(const Tenant& tenant, std::vector<RegionInfo> regions) {
  if (tenant.has_every_right()) return regions;
  std::erase_if(regions, [&](const RegionInfo& region) { return !tenant.access_to(region.name); });
  for (RegionInfo& region : regions) region.access = std::min(region.access, *tenant.access_to(region.name));
  return regions;
}

ServerStatus as_seen_by(const Tenant& tenant, ServerStatus status) {
  if (tenant.has_every_right()) return status;
  status.regions = as_seen_by(tenant, std::move(status.regions));
  std::erase_if(status.clients, [&](const ConnectionInfo& client) { return client.token != tenant.name; });
  std::erase_if(status.tokens, [&](const TokenUse& token) { return token.name != tenant.name; });
  std::erase_if(status.use, [&](const RegionUse& use) { return use.token != tenant.name; });
  std::erase_if(status.buckets, [&](const BucketStatus& bucket) { return !tenant.read.cover(bucket.name + '/'); });
  status.counters = status.tokens.empty() ? ServerCounters() : status.tokens.front().counters;
  // All of these would tell of other tokens' regions and traffic.
  status.held.clear();
  status.call_input.used = status.buffer_bytes = 0;
  for (DeviceStatus& device : status.devices) {
    for (ResourceUse* use : {&device.queue_pairs, &device.registrations, &device.windows, &device.completion_queues,
                             &device.shared_receive_queues})
      use->used = 0;
    device.registered_bytes = device.registrations_made = 0;
  }
  return status;
}

}  // namespace longarm::detail
