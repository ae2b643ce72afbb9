#pragma once

#include <atomic>

#include "base/clock.hpp"
#include "base/state_machine.hpp"
#include "store/calls.hpp"

namespace longarm::store {

/// One server's part of a store, at a client, from its opening until its first failure. Thread-safe.
class Shard {
 public:
  static Operation<std::shared_ptr<Shard>> async_open(const Connection& server, const Names& names, Duration timeout);
  Shard(Connection its_connection, RemoteRegion its_region, const Layout& its_layout, std::string hits_method);

  /// Counts a hit. Returns true if `report_hits` is due.
  bool note_hit(const Located& found);
  /// Does nothing while a report is unanswered, so a server that is stopped costs gets nothing.
  /// Returns false if there is nothing left to report or to wait for.
  bool report_hits();
  /// The arguments of a put or an erase, which carry the hits so far.
  std::string request_for(std::string_view key);

  /// Ends its operations.
  void retire();
  [[nodiscard]] bool retired() const { return retired_; }

  const Connection connection;
  const RemoteRegion region;
  const Layout layout;
  const Transport transport;
  const std::uint64_t largest_value;
  /// Of the puts that have been started and haven't ended, since each waits for those before it.
  std::atomic<std::uint64_t> bytes_being_put = 0;

 private:
  std::string take_hits(std::string_view key);

  const std::string hits_method_;
  std::atomic<bool> retired_ = false;

  std::mutex mutex_;
  Hits hits_{};
  std::uint64_t bytes_hit_ = 0;
  TimePoint reported_at_;
  Step<Reply> report_;
};

}  // namespace longarm::store
