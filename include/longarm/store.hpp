#pragma once
// A cache of keys and values, spread over servers, whose gets are one-sided. docs/guides/store.md is its manual.

#include <filesystem>
#include <longarm/client.hpp>
#include <longarm/server.hpp>

namespace longarm {

namespace store {
class Host;
struct Core;
}  // namespace store

/// A key is 1 to this many bytes of any kind.
inline constexpr std::size_t max_key_size = 250;
inline constexpr std::size_t max_value_size = 256_MiB;

/// One server's part of a store. The totals are since it was made.
struct StoreStatus {
  std::string name;
  std::uint64_t capacity = 0;
  std::uint64_t used = 0;  ///< The sum of the values' sizes.
  std::uint64_t keys = 0;
  std::uint64_t max_keys = 0;
  std::uint64_t puts = 0;
  std::uint64_t evictions = 0;
  std::uint64_t hits = 0;  ///< As far as clients have reported them.
  bool immutable = false;
  std::uint64_t misses = 0;  ///< Keys that a get or a look-up found on no server, as far as clients have reported them.
  std::uint64_t received = 0;  ///< Values that other servers have handed over.
  std::uint64_t copies = 1;
  std::uint64_t disk_capacity = 0;
  std::uint64_t disk_used = 0;
  std::uint64_t disk_keys = 0;
  std::uint64_t disk_hits = 0;  ///< Values that came back from the disk.
};

struct StoreHostOptions {
  /// Unset means one for each KiB of capacity, and at least 65,536. Each takes 84 bytes on top of the capacity,
  /// and a stored key about 80 more than its own size.
  std::optional<std::uint64_t> max_keys{};
  /// Declares that a key always has the same value, as when it is a hash. The store then needs no registry to be up,
  /// and puts go to the next server at once when one fails. Give all the store's servers the same.
  bool immutable = false;
  /// Keeps each value on this many servers, up to 8, and on different hosts where there are enough. It needs
  /// `immutable`.
  unsigned copies = 1;
  /// Also writes values to this directory, from where they come back after an eviction or a restart. It needs
  /// `immutable`, and is empty or was this store's before.
  std::filesystem::path dir{};
  /// The most bytes in `dir`. No less than the capacity.
  std::uint64_t disk = 0;
};

/// Gives a server a store, which lasts until the server stops. Thread-safe; copies share it.
///
/// A named server's share of the keys follows its capacity, or its `disk`. It hands keys over to servers that join, and
/// `Server::stop` takes up to 20 s to hand over the rest.
class LONGARM_API StoreHost {
 public:
  /// Takes all its memory at once, or throws `host_limit`. `capacity` is for values, from 64 KiB to 2 TiB.
  /// Clients can open the store once this has returned. Make it before `Server::start`, so that none of them finds the
  /// server without it.
  StoreHost(Server& server, std::string_view name, std::uint64_t capacity, const StoreHostOptions& options = {});

  [[nodiscard]] StoreStatus status() const;

 private:
  std::shared_ptr<store::Host> host_;
};

/// The stores of one server, by name.
LONGARM_API Operation<std::vector<StoreStatus>> async_stores(Connection server, WaitOptions options = {});
[[nodiscard]] inline std::vector<StoreStatus> stores(const Connection& server, WaitOptions options = {}) {
  return async_stores(server, options).wait();
}

struct StoreOptions {
  /// A server that is silent for this long is left out until it answers again. On `rdma`, a put gets 1 s more for each
  /// 16 MiB.
  Duration server_timeout = 5s;
  /// How many keys' places are remembered, at 64 bytes each. A get of such a key takes one round trip.
  std::size_t remembered_keys = 131'072;
};

/// One of a store's servers, as a client sees it.
struct StoreServer {
  std::string address;
  std::optional<Transport> transport{};  ///< That of gets. Unset while the server is left out.
  std::string problem{};                 ///< Why it is left out.
};

struct PutOptions {
  /// The server erases the value this long after it was put. Unset means that it stays until it is evicted.
  std::optional<Duration> ttl{};
};

struct KeyValue {
  std::string key;
  ConstBytes value;
};

struct KeyBuffer {
  std::string key;
  Bytes into;
};

/// A store on one server, or on all the servers of a service. Copies share it, and it follows its client's rule on
/// threads. Keep values and buffers alive and untouched until their operation ends; keys are copied.
///
/// Once a put or an erase has succeeded, no get that starts later gives an older value. So the keys of a server that
/// doesn't answer are misses, and their puts wait, up to the client's timeout, until it answers or the registry has
/// dropped it. Then they fail with `unreachable`, as they do at once with no server left. A key or value past its limit
/// fails with `too_large`, before anything is sent.
class LONGARM_API Store {
 public:
  /// A value's size. Nothing is a miss.
  using Size = std::optional<std::size_t>;

  /// `location` is `ADDRESS/STORE`. Waits for one of its servers, as `Client::connect` does.
  Store(const Client& client, std::string_view location, const StoreOptions& options = {});
  static Operation<Store> async_open(const Client& client, std::string_view location, const StoreOptions& options = {});

  [[nodiscard]] const Client& client() const;

  /// Succeeds once any get would see the value. One that fails or is cancelled may still take effect.
  void put(std::string_view key, ConstBytes value, PutOptions options = {}) const;
  Operation<void> async_put(std::string_view key, ConstBytes value, PutOptions options = {}) const;
  /// Of two values for one key, the later is stored. After an error, some may have been.
  void put_many(std::span<const KeyValue> items, PutOptions options = {}) const;
  Operation<void> async_put_many(std::span<const KeyValue> items, PutOptions options = {}) const;

  /// Reads a value into the start of `into`, or fails with `output_too_small` and `Error::needed`.
  /// The rest of `into`, and all of it after a miss, holds what it held, or zeros.
  [[nodiscard]] Size get(std::string_view key, Bytes into) const;
  Operation<Size> async_get(std::string_view key, Bytes into) const;
  [[nodiscard]] std::vector<Size> get_many(std::span<const KeyBuffer> items) const;
  Operation<std::vector<Size>> async_get_many(std::span<const KeyBuffer> items) const;

  // The same, into new strings.
  [[nodiscard]] std::optional<std::string> get(std::string_view key) const;
  Operation<std::optional<std::string>> async_get(std::string_view key) const;
  [[nodiscard]] std::vector<std::optional<std::string>> get_many(std::span<const std::string> keys) const;
  Operation<std::vector<std::optional<std::string>>> async_get_many(std::span<const std::string> keys) const;

  // These read no value, and don't count as using one.
  [[nodiscard]] std::vector<Size> size_many(std::span<const std::string> keys) const;
  Operation<std::vector<Size>> async_size_many(std::span<const std::string> keys) const;
  [[nodiscard]] std::vector<bool> contains_many(std::span<const std::string> keys) const;
  Operation<std::vector<bool>> async_contains_many(std::span<const std::string> keys) const;
  /// How many of the keys are stored, from the first up to the first that isn't.
  [[nodiscard]] std::size_t longest_prefix(std::span<const std::string> keys) const;
  Operation<std::size_t> async_longest_prefix(std::span<const std::string> keys) const;

  /// Returns whether the key was stored.
  bool erase(std::string_view key) const;
  Operation<bool> async_erase(std::string_view key) const;

  /// As of the latest operation, by address.
  [[nodiscard]] std::vector<StoreServer> servers() const;

  /// Reports the last hits, waiting up to 250 ms for that, and disconnects whatever copies remain.
  /// Operations in flight end with `cancelled`, and later ones fail with `closed`.
  void close() const;

 private:
  explicit Store(std::shared_ptr<store::Core> core) : core_(std::move(core)) {}
  [[nodiscard]] const std::shared_ptr<store::Core>& core() const;

  std::shared_ptr<store::Core> core_;
};

}  // namespace longarm
