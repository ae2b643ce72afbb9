#pragma once

#include "client/connect/device_queues.hpp"
#include "client/connect/peer_task.hpp"
#include "queues/channel.hpp"

namespace longarm::detail {

/// A task that sends a message, which takes a credit and a receive, and gets one reply.
class RequestTask : public PeerTask {
 public:
  RequestTask(Peer& its_peer, Kind its_kind, std::optional<Duration> limit, wire::MessageType its_type);

  /// Posts what must go before the message. Returns false to wait; what it throws ends the request.
  virtual bool prepare(queues::Channel& /*channel*/, DeviceQueues& /*queues*/) { return true; }
  /// The server keeps one ticket for each connection, so opens that may get one go one at a time.
  [[nodiscard]] virtual bool wants_ticket() const { return false; }
  virtual void encode(wire::Writer& out) const = 0;
  /// Offers the server what the message, which was just added, will make it READ.
  virtual void offer_input(queues::Channel& /*channel*/) {}
  /// Each must end the request, or put it in another list.
  virtual void on_reply(wire::Reader& in) = 0;
  virtual void on_refusal(const Error& refusal) { fail(refusal); }
  /// For one that has asked to finish: posts what must follow the reply, and ends it once that is done.
  virtual void finish(queues::Channel& /*channel*/) {}
  /// The queue pair is about to be destroyed.
  virtual void before_reset() {}
  void on_lost(const Error& why) override;

  /// `why`, saying whether the server may have run the request.
  [[nodiscard]] static Error with_fate(const Error& why, bool may_have_run);

  wire::MessageType type;
  bool sent = false;  ///< And not yet answered.
  std::uint32_t id = 0;
  TimePoint sent_at;  ///< Of an open, which is answered at once.

 protected:
  bool withdraw() override { return !sent; }

 private:
  std::shared_ptr<Peer> held_peer_;
};

}  // namespace longarm::detail
