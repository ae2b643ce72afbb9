#pragma once

#include "server/accept/authenticator.hpp"
#include "server/accept/listeners.hpp"
#include "server/worker.hpp"

namespace longarm::detail {

/// A running server: the thread that answers callers and hands them to workers, and those workers.
class Reception {
 public:
  /// Listens and makes every queue, but answers nobody yet.
  explicit Reception(Commons& commons);
  ~Reception();

  void open();
  /// Returns when no connection has a revoked region open.
  void cut_off_revoked() const;

  [[nodiscard]] const Listeners& listeners() const { return listeners_; }
  /// Thread-safe.
  void describe(ServerStatus& status) const;

 private:
  void answer(std::unique_ptr<fabric::Caller> caller, link::Domain& domain);
  void judge(Admission& admission, const link::Domain& domain);
  void agree_depths(const link::Hello& hello, const fabric::Capabilities& device, link::Answer& answer) const;
  void note_refusal(const Admission& admission);
  void sweep_buffers();

  Commons& commons_;
  TimePoint started_ = Clock::now();
  Counters counters_;
  Gate gate_;
  Budget budget_;
  link::EventLoop loop_;
  Listeners listeners_;
  std::optional<LocalDoor> door_;
  link::Timer sweep_;
  std::vector<std::unique_ptr<Worker>> workers_;
  std::optional<StatusPage::Running> running_;  // Made and destroyed on the thread.
  std::optional<LoopThread> thread_;
};

}  // namespace longarm::detail
