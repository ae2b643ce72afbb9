#pragma once

#include <list>

#include "client/connect/address_dialer.hpp"
#include "client/connect/backoff.hpp"
#include "client/connect/registry_lookup.hpp"
#include "client/connect/target.hpp"
#include "client/task/background_job.hpp"

namespace longarm::detail {

/// Tries a target's addresses, round after round, until it is connected, refused or destroyed.
///
/// Each address gets a head start on the next, and is not given up for it: the first that connects wins.
class Dialer {
 public:
  struct Plan {
    std::uint64_t predecessor = 0;
    std::uint64_t last_server = 0;  ///< Of a service's servers, the one to try before any other.
    TimePoint deadline;             ///< Only to share the time out: the owner enforces it.
  };
  /// Runs once, from the loop, and may destroy the dialer.
  using OnDone = std::function<void(Result<Established>)>;

  Dialer(Network& network, const ConnectTarget& target, const Plan& plan, OnDone on_done);

  /// What stands in the way, for a message.
  [[nodiscard]] std::string last_seen() const;

 private:
  struct Running {
    std::size_t candidate = 0;
    std::optional<AddressDialer> dialer;
  };

  struct Round {
    std::vector<Candidate> candidates;
    // The next address to try.
    std::size_t candidate = 0;
    std::size_t address = 0;
    // For each candidate: it said no; something went wrong that another round may put right.
    std::vector<bool> refused{};
    std::vector<bool> hopeful{};
    bool met_silence = false;
    std::optional<Error> refusal{};
  };

  void start_round();
  void on_listing(Result<std::vector<ServiceInfo>> listing);
  void locate(std::vector<ServiceInfo> listed);
  void try_candidates(Result<std::vector<Candidate>> found);
  void start_next();
  void on_address(std::list<Running>::iterator ended);
  void end_round();
  void try_again();
  void finish(Result<Established> outcome) { std::exchange(on_done_, nullptr)(std::move(outcome)); }

  Network& network_;
  const ConnectTarget& target_;
  Plan plan_;
  OnDone on_done_;

  std::optional<Error> last_failure_;
  Backoff backoff_;
  unsigned silent_rounds_ = 0;  // Each doubles the patience.
  Round round_;

  loop::Timer pause_;
  loop::Timer head_start_;
  loop::Timer notice_;
  bool found_none_ = false;  // In the latest listing.
  RegistryLookup listing_;
  BackgroundJob<std::vector<Candidate>> look_up_;
  std::list<Running> running_;
};

}  // namespace longarm::detail
