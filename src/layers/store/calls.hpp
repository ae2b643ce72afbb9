#pragma once
// A store's calls. They are part of the wire format; see docs/internals/protocol.md.

#include "store/layout.hpp"

namespace longarm::store {

/// Leaves room for the longest of the names below.
inline constexpr std::size_t max_store_name_size = 240;

/// The longest value that a get's call carries. One such call at a time needs none of the server's quota.
inline constexpr std::size_t longest_asked_for = 32_KiB;

/// Throws `invalid_argument`.
void check_store_name(std::string_view name);
/// Throws `invalid_argument` or `too_large`.
void check_key(std::string_view key);

struct Names {
  explicit Names(std::string_view name);

  std::string store;
  std::string region;
  std::string put;  ///< The input is the value.
  std::string erase;
  std::string get;     ///< Gives the key's entry, and as output its value if that fits.
  std::string hits;    ///< With no key. It also renews the client's lease.
  std::string load;    ///< Brings a value back from the disk.
  std::string find;    ///< Gives the size of a value on the disk.
  std::string ticket;  ///< From a server that is going to hand keys over.
  std::string label;   ///< In the server's registry entry.
};

/// Changes whenever a server's view of who owns what does.
using Epoch = std::uint64_t;
/// From a client that named this server alone, or of an immutable store. Its calls are never refused.
inline constexpr Epoch no_epoch = 0;

/// Stands for one server's leave to hand keys over to another.
using Ticket = std::uint64_t;
inline constexpr Ticket no_ticket = 0;
/// An immutable store takes any.
inline constexpr Ticket any_ticket = 1;

/// A client's hits and misses since its last report.
struct Hits {
  /// What fits in a call's arguments beside the longest key.
  static constexpr std::size_t most_slots = (max_args_size - max_key_size - 34) / sizeof(Slot);

  std::uint32_t count = 0;  ///< It may be more than the slots.
  std::uint32_t slot_count = 0;
  std::array<Slot, most_slots> slots;  ///< The oldest first.
  std::uint32_t misses = 0;
};

/// The arguments of all of them.
struct CallArgs {
  std::string_view key;
  Epoch epoch = no_epoch;  ///< The latest that the client has heard of.
  Duration time{};         ///< A put's time to live, or 0. For a load, how long the client waits.
  /// Makes a put another server's offer, which replaces nothing. When it asks for one, this is its own ID.
  Ticket ticket = no_ticket;
  Hits hits;

  static std::string encode(std::string_view key, Epoch epoch, const Hits& hits, Duration time = {},
                            Ticket ticket = no_ticket);
  /// Throws `protocol`.
  static CallArgs decode(ConstBytes args);
};

enum class Verdict : std::uint32_t {
  done,
  absent,       ///< The key wasn't stored, or an offer is refused for good.
  other_epoch,  ///< Send it again, with the epoch of this answer.
  not_owner,
  not_settled,  ///< The server is joining, or has lost touch with the registry.
};

/// The result of all of them.
struct Answer {
  Verdict verdict = Verdict::done;
  std::uint32_t lease_ms = 0;  ///< No other server takes over this one's keys behind its back for this long.
  Epoch epoch = no_epoch;
  Located stored{};          ///< For a put or a get that is done. A get that isn't still has the fingerprint.
  std::uint64_t number = 0;  ///< The size of a value on the disk, or a ticket.

  /// Throws `protocol`.
  static Answer decode(std::string_view result);
};

}  // namespace longarm::store
