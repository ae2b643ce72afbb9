#pragma once

#include <deque>

#include "store/core.hpp"

namespace longarm::store {

/// One operation on any number of keys: it sends each to its server, all servers at once, and to the next if that
/// one fails. It ends only when nothing that it started is still running.
class Job : public StateMachine {
 public:
  /// Its results are valid once this has succeeded.
  Operation<void> start();

 protected:
  /// A key's index in the job.
  using Item = std::size_t;

  /// The keys of one server.
  struct Part {
    std::shared_ptr<Shard> shard;
    std::deque<Item> queue{};
    std::size_t trips = 0;
    std::uint64_t bytes = 0;  ///< Of those trips.
    bool lost = false;
  };

  /// One round trip to that server.
  struct Trip {
    Part* part = nullptr;
    std::vector<Item> items{};
    std::uint64_t bytes = 0;
    std::vector<Entry> entries{};  ///< For a read to fill.
    std::string result{};          ///< For a call to fill.
    std::shared_ptr<void> guard{};
    Operation<void> operation{};  ///< Last, so that it ends before the rest goes.
  };

  /// `needs_server` says whether having none is an error, or a miss.
  Job(std::shared_ptr<Core> its_core, bool needs_server);
  void add(Item item) { unrouted_.push_back(item); }

  [[nodiscard]] virtual std::string_view key_of(Item item) const = 0;
  /// Readies an item for a server.
  virtual void assign(Item item, const Shard& shard) = 0;
  [[nodiscard]] virtual bool has_room(const Part& part) const = 0;
  /// Moves items from the part's queue to the trip, and starts its operation.
  virtual void send(Trip& trip) = 0;
  /// After that has succeeded. Items that need another trip go back into the queue.
  virtual void receive(Trip& trip) = 0;
  /// Once, when no trip is left, however the job has gone.
  virtual void wind_up() {}

  const std::shared_ptr<Core> core;

 private:
  void advance() override;
  void finish_trip(Trip& trip);
  void route();
  void start_trips(Part& part);
  void stop();

  const bool needs_server_;
  const Promise<void> promise_;
  std::vector<Item> unrouted_;
  Step<void> membership_change_;
  std::list<Part> parts_;
  std::list<Trip> trips_;
  bool routed_before_ = false;
  std::size_t shards_lost_ = 0;
  std::optional<Error> last_loss_;
  std::optional<Error> failure_;
  bool ended_ = false;
};

}  // namespace longarm::store
