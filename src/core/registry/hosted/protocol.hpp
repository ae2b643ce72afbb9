#pragma once
// What a registry's host and its users say to each other. See docs/internals/protocol.md.

#include <longarm/options.hpp>
#include <string>
#include <vector>

#include "base/codec.hpp"
#include "registry/lease.hpp"

namespace longarm::registry::hosted {

/// By this age, a host has heard from every server that is running and can reach it.
inline constexpr std::chrono::seconds fill_time = renewal_interval + 1s;
/// A host answers a request that waits for a change after this long, at the latest.
inline constexpr std::chrono::seconds longest_hold{20};

/// How long the other hosts get, once enough have answered.
inline constexpr Duration patience_for_rest{100};

/// The hosts in `longarm://a,b,c`, or none for a location of another kind. Throws `invalid_argument`.
std::vector<std::string> hosts_in(std::string_view location);
/// How many hosts must agree for a lease, or for a listing that is `certain`.
inline std::size_t quorum_of(std::size_t hosts) { return hosts / 2 + 1; }

/// For the client that talks to the hosts on behalf of one with these options.
ClientOptions options_for_hosts(const ClientOptions& own);
/// What to make of a host's failure: `Errc::registry`, unless it is a refusal that another try won't mend.
Error blame_host(std::string_view host, const Error& error);

/// One version of an entry.
struct Record {
  enum class State : std::uint8_t { live, withdrawn, expired };

  std::string key;  ///< From `entry_key`.
  /// Its server raises it with each change, which lets a reader choose between two hosts' records.
  std::uint64_t revision = 0;
  std::uint64_t joined = 0;  ///< A host fills it in if it is 0.
  State state = State::live;
  std::string text{};  ///< From `encode_entry`, while it is live.

  void append_to(std::string& bytes) const;
  static Record decode(wire::Reader& in);
  [[nodiscard]] std::string_view name() const { return std::string_view(key).substr(0, key.find('@')); }
};

/// The result of `longarm.register`, whose input is a record.
struct Receipt {
  std::uint64_t host_id = 0;
  std::uint64_t joined = 0;

  [[nodiscard]] std::string encode() const;
  static std::string encode(const Error& refusal);
  /// Throws the refusal, if it is one.
  static Receipt decode(ConstBytes bytes);
};

/// How far a reader has followed one host, which numbers its changes.
struct Position {
  std::uint64_t host_id = 0;
  std::uint64_t change = 0;
};

/// The args of `longarm.services`.
struct Question {
  std::string prefix;  ///< Of keys.
  Position since;
  bool hold = false;  ///< If nothing has changed, the answer waits until something does.

  [[nodiscard]] std::string encode() const;
  static Question decode(ConstBytes bytes);
};

/// The result of `longarm.services`, whose output is records.
struct Summary {
  Position now;
  Duration age{};
  bool whole = false;  ///< The records are all that match, and not just those that have changed.

  [[nodiscard]] std::string encode() const;
  static Summary decode(ConstBytes bytes);
};

}  // namespace longarm::registry::hosted
