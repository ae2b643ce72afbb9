// Store: each method is a job, and a step that picks its result.

#include <algorithm>

#include "base/error.hpp"
#include "base/socket_address.hpp"
#include "store/reading.hpp"
#include "store/writing.hpp"

namespace longarm {
namespace {

using store::Reading;
using store::Writing;
using Goal = Reading::Goal;
using CoreRef = std::shared_ptr<store::Core>;
using Sizes = std::vector<Store::Size>;

// These copy their keys before they first await.

template <class Value, class Key>
Operation<Value> read_keys(CoreRef core, Goal goal, std::span<const Key> keys, Value (*result)(Reading&)) {
  Reading job(*core, goal, keys.size());
  for (const Key& key : keys) {
    if constexpr (std::is_same_v<Key, KeyBuffer>) {
      job.add_key(key.key, key.into);
    } else {
      job.add_key(key);
    }
  }
  co_await job.run();
  co_return result(job);
}

Operation<Store::Size> get_into(CoreRef core, std::string_view key, Bytes into) {
  Reading job(*core, Goal::buffer, 1);
  job.add_key(key, into);
  co_await job.run();
  co_return job.sizes().front();
}

Operation<void> put_all(CoreRef core, std::vector<KeyValue> items, PutOptions options) {
  Writing job(*core, std::move(items), options);
  co_await job.run();
}

Operation<bool> erase_key(CoreRef core, std::string_view key) {
  Writing job(*core, key);
  co_await job.run();
  co_await job.erase_everywhere();
  co_return job.erased();
}

Operation<std::vector<StoreServer>> list_servers(CoreRef core) {
  std::vector<StoreServer> all;
  for (const auto& server : core->membership.servers()) {
    StoreServer& shown = all.emplace_back();
    shown.address = server->info.addresses.front();
    if (server->store) {
      shown.transport = server->store->transport;
    } else {
      shown.problem = server->problem ? server->problem->what() : "it hasn't answered yet";
    }
  }
  std::ranges::sort(all, {}, &StoreServer::address);
  co_return all;
}

Operation<CoreRef> open_core(Client client, std::string location, StoreOptions options) {
  const Location parts = Location::parse(location, "store", "kv");
  if (options.server_timeout <= Duration::zero()) fail(Errc::invalid_argument, "server_timeout must be above zero");
  std::string_view name = parts.region;
  if (name.ends_with('/')) name.remove_suffix(1);
  CoreRef core = make_process_owned<store::Core>(client, parts.address, name, options);
  co_await core->membership.open(location);
  co_return core;
}

Sizes sizes_of(Reading& job) { return job.sizes(); }

}  // namespace

Store::Store(const Client& client, std::string_view location, const StoreOptions& options)
    : core_(open_core(client, std::string(location), options).wait()) {}

Operation<Store> Store::async_open(const Client& client, std::string_view location, const StoreOptions& options) {
  Operation<CoreRef> opening = open_core(client, std::string(location), options);
  CoreRef opened = co_await opening;
  co_return Store(std::move(opened));
}

const CoreRef& Store::core() const {
  if (!core_) fail(Errc::invalid_argument, "this store has been moved from");
  if (forked_since(core_->born)) {
    fail(Errc::invalid_argument, "a store can't be used in a forked child; make a new Client and Store there");
  }
  return core_;
}

const Client& Store::client() const { return core()->client(); }

void Store::put(std::string_view key, ConstBytes value, PutOptions options) const {
  async_put(key, value, options).wait();
}

Operation<void> Store::async_put(std::string_view key, ConstBytes value, PutOptions options) const {
  return put_all(core(), {{std::string(key), value}}, options);
}

void Store::put_many(std::span<const KeyValue> items, PutOptions options) const {
  async_put_many(items, options).wait();
}

Operation<void> Store::async_put_many(std::span<const KeyValue> items, PutOptions options) const {
  return put_all(core(), {items.begin(), items.end()}, options);
}

Store::Size Store::get(std::string_view key, Bytes into) const {
  if (const std::optional<Size> size = store::try_local_get(*core(), key, into)) return *size;
  return async_get(key, into).wait();
}

Operation<Store::Size> Store::async_get(std::string_view key, Bytes into) const { return get_into(core(), key, into); }

Sizes Store::get_many(std::span<const KeyBuffer> items) const { return async_get_many(items).wait(); }

Operation<Sizes> Store::async_get_many(std::span<const KeyBuffer> items) const {
  return read_keys(core(), Goal::buffer, items, sizes_of);
}

std::optional<std::string> Store::get(std::string_view key) const { return async_get(key).wait(); }

Operation<std::optional<std::string>> Store::async_get(std::string_view key) const {
  return read_keys(
      core(), Goal::string, std::span<const std::string_view>(&key, 1),
      +[](Reading& job) { return std::optional(std::move(job.take_strings().front())); });
}

std::vector<std::optional<std::string>> Store::get_many(std::span<const std::string> keys) const {
  return async_get_many(keys).wait();
}

Operation<std::vector<std::optional<std::string>>> Store::async_get_many(std::span<const std::string> keys) const {
  return read_keys(
      core(), Goal::string, keys, +[](Reading& job) { return job.take_strings(); });
}

Sizes Store::size_many(std::span<const std::string> keys) const { return async_size_many(keys).wait(); }

Operation<Sizes> Store::async_size_many(std::span<const std::string> keys) const {
  return read_keys(core(), Goal::size, keys, sizes_of);
}

std::vector<bool> Store::contains_many(std::span<const std::string> keys) const {
  return async_contains_many(keys).wait();
}

Operation<std::vector<bool>> Store::async_contains_many(std::span<const std::string> keys) const {
  return read_keys(
      core(), Goal::size, keys, +[](Reading& job) {
        std::vector<bool> stored;
        for (const Size& size : job.sizes()) stored.push_back(size.has_value());
        return stored;
      });
}

std::size_t Store::longest_prefix(std::span<const std::string> keys) const { return async_longest_prefix(keys).wait(); }

Operation<std::size_t> Store::async_longest_prefix(std::span<const std::string> keys) const {
  return read_keys(
      core(), Goal::size, keys, +[](Reading& job) {
        const Sizes sizes = job.sizes();
        return static_cast<std::size_t>(std::ranges::find(sizes, Size()) - sizes.begin());
      });
}

bool Store::erase(std::string_view key) const { return async_erase(key).wait(); }

Operation<bool> Store::async_erase(std::string_view key) const { return erase_key(core(), key); }

std::vector<StoreServer> Store::servers() const { return list_servers(core()).wait(); }

void Store::close() const {
  if (!core_ || forked_since(core_->born)) return;
  const CoreRef core = core_;                            // A callback may drop this handle.
  static_cast<void>(core->membership.close().result());  // It fails only if the client has been closed.
}

}  // namespace longarm
