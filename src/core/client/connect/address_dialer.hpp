#pragma once

#include "client/connect/attempt.hpp"

namespace longarm::detail {

/// Tries one address: by rdma and then, if the client may fall back, by tcp.
class AddressDialer {
 public:
  /// Of `plan`, it chooses the transport itself, and the patience of an attempt at rdma that may fall back.
  /// `on_done` runs once, from the loop, and may destroy the dialer.
  AddressDialer(Network& network, std::string target_name, const Attempt::Plan& plan, TimePoint deadline,
                std::function<void()> on_done);

  [[nodiscard]] bool trying_rdma() const { return attempt_->plan().transport == Transport::rdma; }
  [[nodiscard]] TimePoint started() const { return started_; }
  /// The latest. When the dialer is done, it has the failure or the link.
  [[nodiscard]] Attempt& attempt() const { return *attempt_; }

 private:
  void start_attempt(Transport transport);
  void on_attempt();
  bool falls_back(const Attempt::Failure& failure);
  void explain_fallback(Established& link);

  Network& network_;
  std::string target_name_;
  Attempt::Plan plan_;
  TimePoint deadline_;
  TimePoint started_ = Clock::now();
  std::function<void()> on_done_;
  bool may_fall_back_;

  // How rdma has fared.
  std::string fallback_reason_;
  int rdma_chances_ = 3;  // Further tries, should the server turn out to have it.
  bool rdma_confirmed_ = false;
  bool rdma_unusable_here_ = false;
  bool is_fault_ = false;

  std::unique_ptr<Attempt> attempt_;
};

}  // namespace longarm::detail
