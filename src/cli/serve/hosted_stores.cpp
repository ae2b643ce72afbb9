#include "cli/serve/hosted_stores.hpp"

#include "base/error.hpp"
#include "base/text.hpp"
#include "files/survey.hpp"

namespace longarm::cli {

void HostedStores::check(const Arguments& arguments) {
  for (const BucketSetting& bucket : arguments.buckets) {
    const auto check_apart = [&](std::string_view kind, const std::string& name) {
      if (!files::is_within(name, bucket.name)) return;
      fail(Errc::invalid_argument, "bucket {} and {} {} are in each other's way; rename one", quote(bucket.name), kind,
           quote(name));
    };
    for (const files::RegionSource& source : arguments.sources) check_apart("region", source.name);
    for (const StoreSetting& store : arguments.stores) check_apart("store", store.name);
  }
  for (const StoreSetting& store : arguments.stores) {
    for (const files::RegionSource& source : arguments.sources) {
      if (!(store.name + "/.store/").starts_with(source.name + '/')) continue;
      fail(Errc::invalid_argument, "store {} and region {} are in each other's way; rename one", quote(store.name),
           quote(source.name));
    }
  }
}

void HostedStores::host_on(Server& server) {
  for (const BucketSetting& bucket : arguments_.buckets) {
    try {
      const BucketHost host(server, bucket.name, bucket.capacity, bucket.options);
    } catch (const Error& error) {
      fail(error.errc(), "bucket {}: {}", quote(bucket.name), error.what());
    }
  }
  for (const StoreSetting& store : arguments_.stores) {
    try {
      const StoreHost host(server, store.name, store.capacity, store.options);
      const std::lock_guard lock(mutex_);
      hosts_.push_back(host);
    } catch (const Error& error) {
      fail(error.errc(), "store {}: {}", quote(store.name), error.what());
    }
  }
}

std::vector<StoreStatus> HostedStores::status() const {
  const std::lock_guard lock(mutex_);
  std::vector<StoreStatus> all;
  all.reserve(hosts_.size());
  for (const StoreHost& host : hosts_) all.push_back(host.status());
  return all;
}

}  // namespace longarm::cli
