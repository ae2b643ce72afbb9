#pragma once

#include <atomic>
#include <functional>
#include <longarm/buffer.hpp>
#include <longarm/connection.hpp>
#include <longarm/options.hpp>
#include <longarm/status.hpp>

namespace longarm {

namespace detail {
class ContextCore;
}

/// Devices and pinned memory that several clients share. Thread-safe; copies share it.
class LONGARM_API Context {
 public:
  explicit Context(const Limits& limits = {});

  /// Zeroed, page-aligned, pinned memory.
  [[nodiscard]] Buffer allocate(std::size_t size) const;
  /// Pins the program's own memory. Keep it alive while the buffer, or an operation on it, is; or give an `owner`,
  /// which is released, on any thread, once they have all gone.
  /// It may lie inside memory that is pinned already, but not across its edge.
  [[nodiscard]] Buffer pin(Bytes memory, std::shared_ptr<const void> owner = {}) const;
  template <detail::TemporaryData Range>
  Buffer pin(Range&& gone_at_once, std::shared_ptr<const void> owner = {}) const = delete;

 private:
  friend struct detail::Internal;
  std::shared_ptr<detail::ContextCore> core_;
};

struct ServiceOptions {
  /// Waits, up to the timeout, until at least this many servers match.
  std::size_t wait_for = 0;
  std::optional<Duration> timeout{};
  /// Leaves a server out only once its `RegistryEntry::lease` has certainly run out, whatever the hosts' clocks say.
  /// In a directory, that takes a client 10 s from when it first sees the entry.
  bool certain = false;
  /// Matches only the servers whose whole name is the prefix.
  bool exact = false;
  /// Waits, up to the timeout, until the servers differ from these, in any field. A hosted registry tells of that at
  /// once, and others are asked twice a second.
  std::optional<std::vector<ServiceInfo>> other_than{};
};

/// Connections on shared queues. Copies share it.
///
/// A client, with all its handles, belongs to one thread at a time, unless `ClientOptions::shared` is set. Use by two
/// threads at once throws `invalid_argument`, and so does use in a forked child.
class LONGARM_API Client {
 public:
  explicit Client(ClientOptions options = {});
  explicit Client(const Context& context, ClientOptions options = {});

  /// Connects to `host`, `host:port`, `[ipv6]:port` or `@service`. Tries until the timeout and then fails
  /// with `timed_out`, saying what it last saw; only a Longarm server's refusal, or a limit, ends it sooner.
  [[nodiscard]] Connection connect(std::string_view address, ConnectOptions options = {}) const;
  Operation<Connection> async_connect(std::string_view address, ConnectOptions options = {}) const;
  /// Connects to the one server that an entry of `services` stands for, and to no other.
  [[nodiscard]] Connection connect(const ServiceInfo& server, ConnectOptions options = {}) const;
  Operation<Connection> async_connect(const ServiceInfo& server, ConnectOptions options = {}) const;

  /// The registered servers whose names start with `prefix`, by name and then in the order that they joined.
  [[nodiscard]] std::vector<ServiceInfo> services(std::string_view prefix = {}, ServiceOptions options = {}) const;
  Operation<std::vector<ServiceInfo>> async_services(std::string_view prefix = {}, ServiceOptions options = {}) const;

  /// Ends after this time. With 0, it ends once the callbacks and coroutines that are due have had their turn.
  Operation<void> async_sleep(Duration time) const;
  /// Runs `job` on a helper thread, and ends with what it throws. A cancel sets `stopping`, and the operation ends when
  /// the job has returned. The job must not use this client.
  Operation<void> async_run(std::function<void(const std::atomic<bool>& stopping)> job) const;

  /// As `Context::allocate`.
  [[nodiscard]] Buffer allocate(std::size_t size) const;
  /// As `Context::pin`.
  [[nodiscard]] Buffer pin(Bytes memory, std::shared_ptr<const void> owner = {}) const;
  template <detail::TemporaryData Range>
  Buffer pin(Range&& gone_at_once, std::shared_ptr<const void> owner = {}) const = delete;

  /// Does what can be done without blocking, and returns how many callbacks ran.
  std::size_t poll() const;
  /// As `poll`, but first waits until an operation ends or `timeout` passes.
  std::size_t wait(Duration timeout = 1s) const;
  /// One stable descriptor that is readable whenever `poll` has work, deadlines included.
  [[nodiscard]] int fd() const;

  /// With the defaults from the environment filled in.
  [[nodiscard]] const ClientOptions& options() const;
  [[nodiscard]] ClientStatus status() const;

  /// Closes every connection now, whatever copies and callbacks remain. Operations end with `cancelled`, and their
  /// callbacks run before it returns. Later operations fail with `closed`, and `on_done` drops its callback.
  void close() const;

 private:
  friend struct detail::Internal;
  explicit Client(detail::Engine& engine) : engine_(engine) {}

  detail::EngineRef engine_;
};

/// Opens `ADDRESS/REGION` on a private client and connection.
[[nodiscard]] LONGARM_API RemoteRegion open(std::string_view location, ClientOptions options = {},
                                            OpenOptions open_options = {});

}  // namespace longarm
