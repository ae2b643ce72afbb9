#pragma once

#include "client/connect/attempt.hpp"
#include "client/connect/backoff.hpp"
#include "client/connect/target.hpp"
#include "client/task/background_job.hpp"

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
  unsigned silent_rounds_ = 0;  // Each doubles the patience.

  struct Round {
    std::vector<Candidate> candidates;
    std::size_t candidate = 0;
    std::size_t address = 0;
    // Something went wrong that another round may put right: with this candidate, and with an earlier one.
    bool candidate_hopeful = false;
    bool hopeful = false;
    bool met_silence = false;
    std::optional<Error> refusal{};
  } round_;

  /// How RDMA has fared at the address that is being tried.
  struct Fallback {
    std::string reason;
    int rdma_chances = 3;  // Further tries at RDMA, should the server turn out to have it.
    bool rdma_confirmed = false;
    bool rdma_unusable_here = false;
    bool is_fault = false;
  } fallback_;

  loop::Timer pause_;
  loop::Timer notice_;
  BackgroundJob<std::vector<Candidate>> look_up_;
  TimePoint attempt_started_;
  std::unique_ptr<Attempt> attempt_;
};

}  // namespace longarm::detail
