#pragma once

#include "client/request/local_fetch.hpp"

namespace longarm::detail {

/// Moves a `tcp` connection to rings in shared memory, if its server is on this host. Traffic goes on meanwhile.
/// It goes with its queue pair.
class RingSetup {
 public:
  enum class Outcome : std::uint8_t { started, impossible, worth_another_try };

  /// `on_done` runs once, and doesn't destroy it.
  RingSetup(Peer& peer, std::function<void(Outcome)> on_done);

 private:
  void take_offer(wire::Reader* reply);
  void start(Result<std::optional<local::LocalDescriptors>> fetched);

  Peer& peer_;
  std::function<void(Outcome)> on_done_;
  std::optional<LocalFetch> fetch_;
};

}  // namespace longarm::detail
