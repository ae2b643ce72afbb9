#pragma once

#include "client/attempt.hpp"
#include "client/backoff.hpp"
#include "client/errand.hpp"
#include "client/target.hpp"

namespace longarm::detail {

/// Tries a target's addresses and transports, round after round, until it is connected, refused or destroyed.
class Dialer {
 public:
  struct Plan {
    std::uint64_t predecessor = 0;
    std::uint64_t last_server = 0;  ///< Of a service's servers, the one to try first.
    TimePoint deadline;             ///< Only to share the time out: the owner enforces it.
  };
  /// Runs once, from the loop, and may destroy the dialer.
  using OnDone = std::function<void(Result<Established>)>;

  Dialer(Engine& engine, const Target& target, const Plan& plan, OnDone on_done);

  /// What stands in the way, for a message.
  [[nodiscard]] std::string last_seen() const;

 private:
  void start_round();
  void try_candidates(std::vector<Candidate> candidates);
  void try_address();
  void attempt(Transport transport);
  void on_attempt();
  void on_failure(const Attempt::Failure& failure, Transport transport);
  void end_round();
  void finish(Result<Established> outcome) { std::exchange(on_done_, nullptr)(std::move(outcome)); }

  Engine& engine_;
  const Target& target_;
  Plan plan_;
  OnDone on_done_;
  bool may_fall_back_;
  std::string last_seen_;
  Backoff backoff_;
  unsigned rounds_ = 0;  // Those that met silence: each doubles the patience.
  bool met_silence_ = false;

  std::vector<Candidate> candidates_;
  std::size_t candidate_ = 0;
  std::size_t address_ = 0;
  bool candidate_hopeful_ = false;  // Something went wrong that another round may put right.
  bool round_hopeful_ = false;
  std::optional<Error> refusal_;

  std::string fallback_reason_;
  int rdma_chances_ = 0;  // Further tries at RDMA, should the server turn out to have it.
  bool rdma_confirmed_ = false;
  bool rdma_unusable_here_ = false;
  bool fallback_is_fault_ = false;

  link::Timer pause_;
  link::Timer notice_;
  Errand<std::vector<Candidate>> look_up_;
  TimePoint attempt_started_;
  std::unique_ptr<Attempt> attempt_;
};

}  // namespace longarm::detail
