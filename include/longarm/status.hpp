#pragma once

#include <chrono>
#include <cstdint>
#include <longarm/options.hpp>
#include <map>
#include <string>
#include <vector>

namespace longarm {

/// The library's version, such as "1.0.0".
LONGARM_API std::string_view version();

using WallTime = std::chrono::sys_time<std::chrono::microseconds>;

struct RegionInfo {
  std::string name;
  std::uint64_t size = 0;
  Access access = Access::read;
  std::uint64_t id = 0;  ///< Random. It differs when the name moves to other memory, and after a restart.
  std::string digest;    ///< As `Region::digest`.
  bool on_gpu = false;
  bool executable = false;  ///< It has the contents of a file that could be run.
  WallTime published{};     ///< When the server was given these contents, by its own clock.
};

/// A connection that carries shares of large transfers.
struct LinkInfo {
  std::string address;  ///< The server's.
  Transport transport = Transport::tcp;
  std::string device;
  bool up = false;
  std::uint64_t bytes = 0;  ///< That it has carried.
};

/// One connection, as either end sees it.
struct ConnectionInfo {
  std::string peer;                      ///< The other end's address.
  Transport transport = Transport::tcp;  ///< `rdma` or `tcp`; `local` is chosen per region.
  std::string device;                    ///< Such as "mlx5_0", or "tcp".
  std::string fallback_reason;           ///< At the client, why `automatic` did not get rdma.
  bool connected = false;
  unsigned read_depth = 0;         ///< The client's READs on the wire.
  unsigned server_read_depth = 0;  ///< The server's READs on the wire, for calls' input.
  unsigned queue_depth = 0;        ///< Work requests that this end may have posted.
  unsigned credits = 0;            ///< Requests that the client may have unanswered.
  std::uint64_t max_payload = 0;
  std::uint64_t server_id = 0;    ///< Random, and new each time that a server starts.
  std::string gpu_way{};          ///< At the client, that of its device.
  bool shared_memory = false;     ///< Both ends are on one host, and rings in shared memory have replaced the socket.
  std::vector<LinkInfo> links{};  ///< At the client, while large transfers are spread: this connection, and the others.
  std::string token{};            ///< At the server, as `Call::token`.
  bool encrypted = false;         ///< With TLS. RDMA never is.
  bool same_host = false;         ///< The other end has one of this host's addresses.
};

struct ResourceUse {
  std::uint64_t used = 0;
  std::uint64_t limit = 0;
};

/// What one server or context uses of one device.
struct DeviceStatus {
  std::string name;
  Transport transport = Transport::tcp;
  bool up = true;
  ResourceUse queue_pairs;
  ResourceUse registrations;
  ResourceUse windows;
  ResourceUse completion_queues;
  ResourceUse shared_receive_queues;
  std::uint64_t registered_bytes = 0;
  std::uint64_t registrations_made = 0;  ///< Since the start, freed ones included.
  std::string gpu_way{};                 ///< How GPU memory gets to this device, and why.
};

struct ListenerInfo {
  std::string address;
  Transport transport = Transport::tcp;
  std::string device;
};

/// Totals since the server started. One-sided reads and writes pass the server by, so they are not here.
struct ServerCounters {
  std::uint64_t connections_accepted = 0;  ///< One that then gets no queue pair is also in `refused_other`.
  std::uint64_t refused_full = 0;
  std::uint64_t refused_unauthenticated = 0;
  std::uint64_t refused_other = 0;
  std::uint64_t clients_dropped = 0;  ///< For breaking the protocol or stalling a payload.
  std::uint64_t calls = 0;
  std::uint64_t calls_failed = 0;
  std::uint64_t call_input_bytes = 0;
  std::uint64_t call_output_bytes = 0;
  std::uint64_t atomics = 0;
  std::uint64_t requests_refused = 0;  ///< For want of a right.
};

struct TokenUse {
  std::string name;  ///< As `Call::token`.
  ServerCounters counters;
};

/// What one token has done with the regions under one name, as far as the server can see. Reads and writes count only
/// on `tcp`, and one for each piece of up to 1 MiB: on `rdma` and `local` they pass the server by.
struct RegionUse {
  std::string token;
  std::string name;  ///< Up to its first slash. Past 1,024 pairs of token and name, further ones count under `*`.
  std::uint64_t opens = 0;
  std::uint64_t atomics = 0;
  std::uint64_t reads = 0;
  std::uint64_t read_bytes = 0;
  std::uint64_t writes = 0;
  std::uint64_t written_bytes = 0;
};

/// A region that has lost its names, and whose memory clients still keep alive.
struct HeldRegion {
  RegionInfo region;                 ///< Under the name that it had last.
  std::vector<std::string> holders;  ///< The clients' addresses, as in `ConnectionInfo::peer`; 100,000 in all.
};

struct BucketStatus {
  std::string name;
  std::uint64_t capacity = 0;
  std::uint64_t used = 0;      ///< By its files.
  std::uint64_t reserved = 0;  ///< For open uploads, and for files that have gone but that readers still have.
  std::uint64_t files = 0;
  std::uint64_t uploads = 0;  ///< That are open.
  std::uint64_t commits = 0;
  std::uint64_t refused = 0;  ///< Requests for room that it didn't have.
  bool on_disk = false;
};

/// A client with a named token is shown only the regions that it may read, and its own token's clients and counts.
struct ServerStatus {
  std::string version;
  std::string name;
  std::uint64_t id = 0;
  Duration uptime{};
  unsigned threads = 0;
  unsigned max_clients = 0;
  bool offers_local = false;
  bool needs_token = false;
  ResourceUse call_input;  ///< Bytes held for unanswered calls, against `total_quota`.
  ServerCounters counters;
  std::vector<ListenerInfo> listeners;
  std::vector<RegionInfo> regions;
  std::vector<ConnectionInfo> clients;
  std::vector<DeviceStatus> devices;
  std::vector<HeldRegion> held;
  std::uint64_t buffer_bytes = 0;  ///< Memory in the server's pinned buffers: in calls, kept by the program, or idle.
  std::vector<TokenUse> tokens{};
  std::vector<RegionUse> use{};
  Encrypt encrypt = Encrypt::automatic;
  bool hosts_registry = false;
  std::uint64_t registry_entries = 0;   ///< The servers that it lists.
  std::uint64_t registry_watchers = 0;  ///< Requests that wait for a change.
  std::vector<BucketStatus> buckets{};
};

struct ClientStatus {
  std::vector<ConnectionInfo> connections;
  std::vector<DeviceStatus> devices;
};

/// One server in the registry.
struct ServiceInfo {
  std::string name;
  std::uint64_t server_id = 0;
  std::vector<std::string> addresses;
  std::map<std::string, std::string> labels{};  ///< From `RegistryEntry::set_label`.

  bool operator==(const ServiceInfo&) const = default;
};

struct PortInfo {
  unsigned number = 0;
  bool active = false;
  std::string state;       ///< Such as "active" or "down".
  std::string link_layer;  ///< "InfiniBand", "RoCE" or "iWARP".
  unsigned mtu = 0;
  std::string interface;  ///< The network interface that gives the port its addresses; may be empty.
  std::vector<std::string> addresses;
};

/// An RDMA device of this host.
struct DeviceInfo {
  std::string name;
  Limits limits;  ///< All are set.
  std::vector<PortInfo> ports;
};

/// The host's usable RDMA devices. Throws `no_device`, with the cause and the remedy, if there is none.
LONGARM_API std::vector<DeviceInfo> devices();

}  // namespace longarm
