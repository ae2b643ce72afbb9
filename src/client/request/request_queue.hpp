#pragma once
// One connection's requests: each takes a credit and a receive, and gets one reply.

#include "client/connect/device_queues.hpp"
#include "client/connect/peer_task.hpp"
#include "link/channel.hpp"

namespace longarm::detail {

class Request : public PeerTask {
 public:
  Request(Engine& engine, std::shared_ptr<Peer> its_peer, Kind its_kind, std::optional<Duration> limit,
          wire::MessageType its_type)
      : PeerTask(engine, *its_peer, its_kind, limit), type(its_type), held_peer_(std::move(its_peer)) {}

  /// Posts what must go before the message. Returns false to wait; what it throws ends the request.
  virtual bool prepare(link::Channel& /*channel*/, DeviceQueues& /*queues*/) { return true; }
  virtual void encode(wire::Writer& out) const = 0;
  /// Each must end the request, or put it in another list.
  virtual void on_reply(wire::Reader& in) = 0;
  virtual void on_refusal(const Error& refusal, std::uint64_t /*needed*/) { fail(refusal); }
  /// For one that has asked to finish: posts what must follow the reply, and ends it once that is done.
  virtual void finish(link::Channel& /*channel*/) {}
  /// The queue pair is about to be destroyed.
  virtual void before_reset() {}

  void on_lost(const Error& why) override;

  wire::MessageType type;
  bool sent = false;  ///< And not yet answered.
  std::uint32_t id = 0;

 protected:
  bool withdraw() override { return !sent; }
  /// `why`, saying whether the server may have run the request.
  [[nodiscard]] static Error with_fate(const Error& why, bool may_have_run);

 private:
  std::shared_ptr<Peer> held_peer_;
};

class RequestQueue {
 public:
  void add(Request& request) { (request.type == wire::MessageType::open ? opens_ : waiting_).push_back(request); }
  /// For one that waits for something other than the connection.
  void park(Request& request) { parked_.push_back(request); }
  void finish(Request& request) { finishing_.push_back(request); }
  /// The server keeps one ticket for each connection, so no open is sent while another uses its ticket.
  void hold_opens(bool hold) { opens_held_ = hold; }

  void close_region(std::uint64_t region_id) { closes_.push_back(region_id); }
  void cancel_call(std::uint32_t id) { cancels_.push_back(id); }

  [[nodiscard]] std::uint32_t credits() const { return credits_; }
  /// When to ask for more credits: `never` if no request is waiting for one, or while the control credit is in use.
  [[nodiscard]] TimePoint next_credit_request() const {
    const bool short_of_credits = !waiting_.empty() && data_out_ + 1 == credits_ && credits_ < wire::default_credits;
    return short_of_credits && !control_out_ ? ask_for_credits_after_ : never;
  }
  [[nodiscard]] bool has_work() const {
    return !waiting_.empty() || !opens_.empty() || !finishing_.empty() || !closes_.empty() || !cancels_.empty();
  }
  using Lists = std::array<const IntrusiveList<Task>*, 5>;
  [[nodiscard]] Lists lists() const { return {&sent_, &finishing_, &opens_, &waiting_, &parked_}; }

  void pump(link::Channel& channel, DeviceQueues& queues);
  void on_message(ConstBytes message, link::Channel& channel);
  /// Forgets what belonged to the queue pair. Its requests are the caller's to end.
  void reset();

 private:
  void send_control(link::Channel& channel, DeviceQueues& queues);
  void send_ids(link::Channel& channel, wire::MessageType type, std::vector<std::uint64_t>& ids);
  bool send_request(Request& request, link::Channel& channel, DeviceQueues& queues);
  template <class Encode>
  bool send(link::Channel& channel, wire::MessageType type, Encode encode);
  bool reserve_receive(link::Channel& channel, std::uint32_t leave) const;
  [[nodiscard]] std::uint32_t unanswered() const { return data_out_ + (control_out_ ? 1 : 0); }

  IntrusiveList<Task> opens_;
  IntrusiveList<Task> waiting_;  // Calls and atomics.
  IntrusiveList<Task> sent_;
  IntrusiveList<Task> finishing_;
  IntrusiveList<Task> parked_;
  std::vector<std::uint64_t> closes_;
  std::vector<std::uint64_t> cancels_;

  std::uint32_t credits_ = wire::initial_credits;
  std::uint32_t data_out_ = 0;
  std::optional<wire::Header> control_out_;
  bool opens_held_ = false;
  std::uint32_t last_id_ = 0;
  TimePoint ask_for_credits_after_;
};

}  // namespace longarm::detail
