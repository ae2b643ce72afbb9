#pragma once

#include "base/clock.hpp"
#include "base/state_machine.hpp"
#include "replica/contents.hpp"

namespace longarm::replica {

/// What a search asks every server for.
struct Query {
  std::string service;
  std::string name;  ///< Without a final slash.
  bool folder_only = false;
  bool waits = false;
  std::uint64_t after = 0;
};

/// Asks one server for a region, and then for a folder of that name.
class Probe {
 public:
  /// If the query waits, `absent` and `unchanged` go on once the server publishes the name.
  enum class State { pending, found, absent, unchanged, failed };

  /// `server_id` is 0 if it isn't known yet. Each question must be answered by `deadline`, or else within a second.
  Probe(const Query& query, std::uint64_t server_id, Operation<Connection> connecting, TimePoint deadline, Waker waker);

  void advance();

  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] std::uint64_t server_id() const { return server_id_; }
  [[nodiscard]] bool connected() const { return holding_.has_value(); }
  /// Only when `absent` or `failed`.
  [[nodiscard]] const Error& error() const { return *error_; }
  /// Only when `found`.
  [[nodiscard]] Contents contents() const;

 private:
  void ask();
  void ask_for_folder();
  void wait_for_change(State state, bool of_folder_too);
  void take_region();
  void take_folder();
  void take_first();
  [[nodiscard]] Duration time_left() const;

  const Query& query_;
  std::uint64_t server_id_;
  TimePoint deadline_;
  Waker waker_;
  State state_ = State::pending;
  std::optional<Error> error_;
  std::optional<Holding> holding_;
  unsigned retries_left_ = 3;
  Step<Connection> connecting_;
  Step<RemoteRegion> region_;
  Step<Folder> folder_;
  Step<RemoteRegion> first_of_folder_;
};

}  // namespace longarm::replica
