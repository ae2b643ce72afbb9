#pragma once
// How copiers pass on what they have so far. The regions of a copy count as one run of bytes, in name order.
//
// A relay publishes them as "0", "1" and so on. Its one method takes a count of bytes, and answers with how many
// it has, as soon as that is more or else after a moment. Both are decimal text. With no count it answers at once.

#include <longarm/client.hpp>
#include <longarm/server.hpp>
#include <mutex>

#include "base/ticker.hpp"
#include "replica/replica_reader.hpp"

namespace longarm::replica {

/// A relay that is silent for this long is taken for dead.
inline constexpr Duration relay_patience{1500};

/// One region of a copy.
struct CopyPart {
  std::size_t index = 0;
  std::uint64_t start = 0;  ///< The bytes in the parts before it.
  RegionInfo source;
  Region memory;
};

/// The serving end. It is a server apart, so that an unfinished copy is never taken for a replica.
class Relay {
 public:
  Relay(ServerOptions options, const std::vector<CopyPart>& parts);
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;

  [[nodiscard]] std::uint64_t server_id() const { return server_.id(); }
  /// The first `copied` bytes are in place, and won't change.
  void offer(std::uint64_t copied);
  /// Gives followers a short while to fetch the last pieces.
  void linger(const Client& client) const;

 private:
  void answer_or_hold(Call call);
  void answer_held(std::unique_lock<std::mutex> lock);

  std::mutex mutex_;
  std::uint64_t offered_ = 0;
  std::vector<Call> held_;
  Server server_;  // After all that its handler uses.
  Ticker signs_of_life_;
};

/// The reading end.
class RelayLink {
 public:
  /// Starts to connect and to learn how much the relay has. Each step may take `patience`.
  RelayLink(const Client& client, const ServiceInfo& relay, Duration patience, const std::vector<CopyPart>& parts);
  RelayLink(const RelayLink&) = delete;
  RelayLink& operator=(const RelayLink&) = delete;

  /// Whether `establish` would return at once, after waiting up to `limit` for that.
  bool answers_within(Duration limit) { return !connecting_ || asking_->wait_for(limit); }
  /// Waits for what the constructor started, and says whether the link works. Call it before the methods below.
  bool establish();

  [[nodiscard]] std::uint64_t server_id() const { return server_id_; }
  [[nodiscard]] std::uint64_t offered() const { return offered_; }
  [[nodiscard]] bool failed() const { return failed_; }

  /// Takes in a new offer, and asks for the next one while the relay lacks anything. It doesn't wait.
  void learn_offer();
  [[nodiscard]] std::size_t wanted_in_flight() const { return reader_->wanted_in_flight(); }
  /// Only for bytes that have been offered.
  Operation<void> read(std::vector<ReplicaExtent> extents) {
    return reader_->read(std::move(extents), {relay_patience});
  }
  void note_failure(const Error& error);

 private:
  Client client_;
  std::uint64_t server_id_;
  const std::vector<CopyPart>& parts_;
  std::optional<Operation<Connection>> connecting_;
  std::shared_ptr<ReplicaReader> reader_;
  std::optional<Connection> news_;  // Apart, since an offer that queued behind the pieces would let the link run dry.
  std::optional<Operation<Reply>> asking_;
  std::uint64_t offered_ = 0;
  bool failed_ = false;
};

}  // namespace longarm::replica
