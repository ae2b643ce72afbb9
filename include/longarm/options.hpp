#pragma once

#include <chrono>
#include <cstdint>
#include <longarm/bytes.hpp>
#include <longarm/export.hpp>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace longarm {

/// How bytes travel. `automatic` prefers local, then rdma, then tcp; a named transport never falls back.
enum class Transport { automatic, local, rdma, tcp };

/// "auto", "local", "rdma" or "tcp".
LONGARM_API std::string_view to_string(Transport transport);

/// Which connections use TLS 1.3, keyed by the token. One is encrypted if either end asks for that.
enum class Encrypt {
  automatic,  ///< With a token, every `tcp` connection between hosts. RDMA is as the card sends it.
  always,     ///< On one host too. It needs a token, and RDMA is not used.
  never,
};

/// "auto", "always" or "never".
LONGARM_API std::string_view to_string(Encrypt encrypt);

/// What clients may do with a region.
enum class Access { read, read_write };

using Duration = std::chrono::milliseconds;

/// Lowers what Longarm uses of each device. The names are those of verbs.
struct Limits {
  std::optional<std::uint64_t> max_mr{};
  std::optional<std::uint64_t> max_mr_size{};
  std::optional<std::uint64_t> max_msg_sz{};
  std::optional<std::uint64_t> max_qp{};
  std::optional<std::uint64_t> max_cqe{};
  std::optional<std::uint64_t> max_qp_rd_atom{};
  std::optional<std::uint64_t> max_mw{};
  std::optional<std::uint64_t> max_srq{};
};

/// What the network between the hosts asks of a connection. Unset means the host's default.
struct NetworkOptions {
  /// The IP traffic class, 0 to 255: the DSCP value times four. A lossless RoCE network protects one class only.
  std::optional<unsigned> traffic_class{};
  /// The InfiniBand service level, 0 to 15.
  std::optional<unsigned> service_level{};
  /// How long RoCE and InfiniBand wait for an acknowledgement: 4.096 microseconds times two to this power.
  std::optional<unsigned> ack_timeout{};
  /// On `tcp`, asks for a CRC on every frame, in both directions.
  bool crc = false;
};

/// What the holders of a named token may do. A pattern is a name, which stands for all that is under it too, or else
/// the start of a name and then `*`. A numbered version of a folder, such as `policy@7/`, counts as that folder.
struct NamedToken {
  /// Any of them will do, so that a token can be changed without a stop.
  std::vector<std::string> secrets{};
  std::vector<std::string> read{};         ///< Regions, folders and stores.
  std::vector<std::string> write{};        ///< The same. They may be read too.
  std::vector<std::string> call{};         ///< Methods.
  std::vector<std::string> register_as{};  ///< Service names, in the registry that this server hosts.
};

/// By name: 1 to 64 letters, digits, `-` and `_`.
using NamedTokens = std::map<std::string, NamedToken>;

struct ServerOptions {
  /// `host`, `host:port` or `[ipv6]:port`; port 0 picks a free one. Empty means 127.0.0.1:7471.
  std::vector<std::string> listen{};
  /// The secret that gives every right. Empty means the contents of the file that LONGARM_TOKEN_FILE names, if it is
  /// set.
  std::string token{};
  /// With no token, a server listens only on loopback, and lets in only its own user and root. This lifts both rules.
  bool allow_anyone = false;
  /// The service name to register under once the server is ready.
  std::string name{};
  /// `longarm://HOST,...`, a directory, `etcd://...` or `etcds://...`. Empty means LONGARM_REGISTRY; or else this
  /// server, if it hosts one; or else a private directory.
  std::string registry{};
  /// Unset means LONGARM_TRANSPORT, or else `automatic`.
  std::optional<Transport> transport{};
  /// Threads that serve clients. Unset means one for every two cores, from 1 to 4.
  std::optional<unsigned> threads{};
  /// Unset means 4096 (16384 with `host_registry`), or as many as the host and the devices allow. A number that can't
  /// be had fails `start`.
  std::optional<unsigned> max_clients{};
  /// The most READs that one client may have on the wire. Unset means what the device gives, up to 128.
  std::optional<unsigned> read_depth{};
  Limits limits{};
  /// The largest input or output of a call.
  std::uint64_t max_payload = 256_MiB;
  /// Payload held for one client's calls. Further calls wait; one large call may overshoot it.
  std::uint64_t client_quota = 64_MiB;
  /// Input held for all calls, and as much again of unsent output, in equal shares for the threads. Further calls
  /// wait; one large call may overshoot a share.
  std::uint64_t total_quota = 1_GiB;
  /// A client is dropped when its call's payload makes no progress for this long while others wait for the memory,
  /// or while it holds a place that the handler chose.
  Duration payload_timeout = 10s;
  /// The most threads that run blocking handlers. Further blocking calls wait for one.
  unsigned blocking_threads = 64;
  NetworkOptions network{};
  /// Further tokens, with fewer rights. Each has queues and a protection domain of its own on each device.
  NamedTokens tokens{};
  /// Unset means LONGARM_ENCRYPT, or else `automatic`.
  std::optional<Encrypt> encrypt{};
  /// Makes this server a registry, which others name as `longarm://ADDRESS`.
  bool host_registry = false;
};

struct HandlerOptions {
  /// Runs the handler on a pool of threads, where it may block, instead of on a server thread.
  bool blocking = false;
  /// Runs the handler before the input has been read, so that it can choose the place with `Call::receive`.
  bool places_input = false;
  /// For a method that belongs to a region: a named token may call it if it has `access` to this name, whatever its
  /// `call` patterns are. With a final slash, `access` to any name in that folder will do.
  std::string region{};
  Access access = Access::read_write;
};

struct ClientOptions {
  /// The shared secret. Empty means the contents of the file that LONGARM_TOKEN_FILE names, if it is set.
  std::string token{};
  /// Unset means LONGARM_TRANSPORT, or else `automatic`.
  std::optional<Transport> transport{};
  /// Bounds a whole connect, open or call, and a transfer's time without progress on its connection.
  Duration timeout = 30s;
  /// Where `@service` is looked up; as in `ServerOptions`.
  std::string registry{};
  /// READs on the wire per connection, rounded up to a power of two. Unset means what both devices give, up to 128.
  std::optional<unsigned> read_depth{};
  /// Work requests posted per connection. Unset means 128, or what the device gives; on `tcp`, 256.
  std::optional<unsigned> queue_depth{};
  /// Keys lent to calls at one time, per device. Further calls wait.
  unsigned max_keys = 1024;
  /// For a client with a context of its own. Otherwise give them to the `Context`.
  Limits limits{};
  /// Lets any number of threads use the client and its handles at once.
  bool shared = false;
  /// If false, a connection that nobody accepts fails at once with `unreachable`, and isn't tried until the timeout.
  bool wait_for_server = true;
  /// Calls and atomics in flight per connection, from 1 to 1022, as far as the server has room. Further ones wait.
  unsigned call_depth = 63;
  NetworkOptions network{};
  /// Spreads large transfers over every link that joins the two hosts. If false, they keep to the address that was
  /// named.
  bool all_links = true;
  /// On `tcp`, the connections on each link that share large transfers, from 1 to 16. Each beyond the first has a
  /// thread. Unset means up to 4, as far as this host has cores to spare and the server has threads.
  std::optional<unsigned> streams{};
  /// Unset means LONGARM_ENCRYPT, or else `automatic`.
  std::optional<Encrypt> encrypt{};
};

struct ConnectOptions {
  std::optional<Duration> timeout{};
  /// For this connection and its reconnects. Unset means as in `ClientOptions`.
  std::optional<bool> wait_for_server{};
};

/// For operations whose only option is how long they may take.
struct WaitOptions {
  /// Unset means the client's timeout.
  std::optional<Duration> timeout{};

  operator ConnectOptions() const { return {timeout}; }
};

struct OpenOptions {
  /// Waits for an unknown name to be published, up to the timeout.
  bool wait = false;
  std::optional<Duration> timeout{};
  /// Waits, up to the timeout, until the name is published and its `id` is not this one. 0 is no ID.
  std::uint64_t after = 0;
};

struct CallOptions {
  /// The payload to send. Keep it alive and unchanged until the call ends.
  ConstBytes input{};
  /// Space for the payload that comes back. Keep it alive and untouched until the call ends.
  Bytes output{};
  std::optional<Duration> timeout{};
  /// The timeout starts again whenever bytes move on the connection, as a transfer's does. On `rdma`, the card doesn't
  /// show a payload's progress.
  bool timeout_follows_progress = false;
};

}  // namespace longarm
