// Store: each method is a job, and a step that picks its result.

#include <algorithm>

#include "base/error.hpp"
#include "base/socket_address.hpp"
#include "base/text.hpp"
#include "store/reading.hpp"
#include "store/writing.hpp"

namespace longarm {
namespace {

using store::Core;
using store::Reading;
using store::Writing;
using Goal = Reading::Goal;

/// Runs the job that `make` returns, and ends with `result(job)`.
template <class Make, class Pick>
auto run_job(const Core& core, const Make& make, Pick result) {
  using Made = decltype(make());
  using Value = decltype(result(*make()));
  Made job;
  try {
    job = make();
  } catch (const Error& error) {
    return failed_operation<Value>(core.client, error);
  }
  return job->start().then([job, result] { return result(*job); });
}

template <class Keys, class Pick>
auto read_keys(const std::shared_ptr<Core>& core, Goal goal, const Keys& keys, Pick result) {
  const auto make = [&] {
    auto job = std::make_shared<Reading>(core, goal, keys.size());
    for (const auto& key : keys) job->add_key(key);
    return job;
  };
  return run_job(*core, make, result);
}

Operation<void> put_all(const std::shared_ptr<Core>& core, std::vector<KeyValue> items) {
  try {
    return std::make_shared<Writing>(core, std::move(items))->start();
  } catch (const Error& error) {
    return failed_operation<void>(core->client, error);
  }
}

}  // namespace

Store::Store(const Client& client, std::string_view location, const StoreOptions& options)
    : Store(async_open(client, location, options).wait()) {}

Operation<Store> Store::async_open(const Client& client, std::string_view location, const StoreOptions& options) {
  try {
    const Location parts = Location::parse(location, "store", "kv");
    if (options.server_timeout <= Duration::zero()) fail(Errc::invalid_argument, "server_timeout must be above zero");
    std::string_view name = parts.region;
    if (name.ends_with('/')) name.remove_suffix(1);
    std::shared_ptr<Core> core = make_process_owned<Core>(client, parts.address, name, options);
    return store::await_store(core, std::string(location)).then([core] { return Store(core); });
  } catch (const Error& error) {
    return failed_operation<Store>(client, error);
  }
}

const std::shared_ptr<Core>& Store::core() const {
  if (!core_) fail(Errc::invalid_argument, "this store has been moved from");
  if (forked_since(core_->born)) {
    fail(Errc::invalid_argument, "a store can't be used in a forked child; make a new Client and Store there");
  }
  return core_;
}

void Store::put(std::string_view key, ConstBytes value) const { async_put(key, value).wait(); }

Operation<void> Store::async_put(std::string_view key, ConstBytes value) const {
  return put_all(core(), {{std::string(key), value}});
}

void Store::put_many(std::span<const KeyValue> items) const { async_put_many(items).wait(); }

Operation<void> Store::async_put_many(std::span<const KeyValue> items) const {
  return put_all(core(), {items.begin(), items.end()});
}

Store::Size Store::get(std::string_view key, Bytes into) const {
  if (const std::optional<Size> size = store::try_local_get(*core(), key, into)) return *size;
  return async_get(key, into).wait();
}

Operation<Store::Size> Store::async_get(std::string_view key, Bytes into) const {
  const auto make = [&] {
    auto job = std::make_shared<Reading>(core_, Goal::buffer, 1);
    job->add_key(key, into);
    return job;
  };
  return run_job(*core(), make, [](const Reading& job) { return job.sizes().front(); });
}

std::vector<Store::Size> Store::get_many(std::span<const KeyBuffer> items) const {
  return async_get_many(items).wait();
}

Operation<std::vector<Store::Size>> Store::async_get_many(std::span<const KeyBuffer> items) const {
  const auto make = [&] {
    auto job = std::make_shared<Reading>(core_, Goal::buffer, items.size());
    for (const auto& [key, into] : items) job->add_key(key, into);
    return job;
  };
  return run_job(*core(), make, [](const Reading& job) { return job.sizes(); });
}

std::optional<std::string> Store::get(std::string_view key) const { return async_get(key).wait(); }

Operation<std::optional<std::string>> Store::async_get(std::string_view key) const {
  return read_keys(core(), Goal::string, std::array{key},
                   [](Reading& job) { return std::optional(std::move(job.take_strings().front())); });
}

std::vector<std::optional<std::string>> Store::get_many(std::span<const std::string> keys) const {
  return async_get_many(keys).wait();
}

Operation<std::vector<std::optional<std::string>>> Store::async_get_many(std::span<const std::string> keys) const {
  return read_keys(core(), Goal::string, keys, [](Reading& job) { return job.take_strings(); });
}

std::vector<Store::Size> Store::size_many(std::span<const std::string> keys) const {
  return async_size_many(keys).wait();
}

Operation<std::vector<Store::Size>> Store::async_size_many(std::span<const std::string> keys) const {
  return read_keys(core(), Goal::size, keys, [](const Reading& job) { return job.sizes(); });
}

std::vector<bool> Store::contains_many(std::span<const std::string> keys) const {
  return async_contains_many(keys).wait();
}

Operation<std::vector<bool>> Store::async_contains_many(std::span<const std::string> keys) const {
  return async_size_many(keys).then([](const std::vector<Size>& sizes) {
    std::vector<bool> stored;
    stored.reserve(sizes.size());
    for (const Size& size : sizes) stored.push_back(size.has_value());
    return stored;
  });
}

std::size_t Store::longest_prefix(std::span<const std::string> keys) const { return async_longest_prefix(keys).wait(); }

Operation<std::size_t> Store::async_longest_prefix(std::span<const std::string> keys) const {
  return async_size_many(keys).then([](const std::vector<Size>& sizes) {
    return static_cast<std::size_t>(std::ranges::find(sizes, Size()) - sizes.begin());
  });
}

bool Store::erase(std::string_view key) const { return async_erase(key).wait(); }

Operation<bool> Store::async_erase(std::string_view key) const {
  return run_job(
      *core(), [&] { return std::make_shared<Writing>(core_, key); }, [](const Writing& job) { return job.erased(); });
}

std::vector<StoreServer> Store::servers() const { return core()->membership->servers(); }

void Store::close() const {
  if (!core_ || forked_since(core_->born)) return;
  const Client client = core_->client;  // A callback may drop this handle.
  const std::vector<std::shared_ptr<store::Shard>> shards = core_->membership->close();
  const auto reporting = [](const std::shared_ptr<store::Shard>& shard) { return shard->report_hits(); };
  const TimePoint deadline = Clock::now() + 250ms;
  while (std::ranges::count_if(shards, reporting) > 0 && Clock::now() < deadline) client.wait(10ms);
  for (const auto& shard : shards) shard->retire();
}

}  // namespace longarm
