#pragma once

#include <list>

#include "client/request/name_watches.hpp"
#include "client/request/request.hpp"

namespace longarm::detail {

/// A control request that the connection makes for itself. No operation waits for it, and it has no deadline.
struct ControlRequest {
  wire::MessageType type{};
  std::function<void(wire::Writer&)> encode;
  /// It gets null if the server refuses. It is dropped if the queue pair goes first.
  std::function<void(wire::Reader*)> on_reply;
};

/// Sends one connection's requests as its credits allow, and hands each its reply.
///
/// One credit is kept for control requests, which the server answers at once, so that slow calls can always be
/// cancelled. Calls and atomics use the others. Opens use either kind.
class RequestQueue {
 public:
  explicit RequestQueue(std::uint32_t most_credits) : most_credits_(most_credits) {}

  void add(RequestTask& request) {
    const bool is_open = request.type == wire::MessageType::open || request.type == wire::MessageType::open_folder;
    (is_open ? opens_ : calls_).push_back(request);
  }
  /// For one that waits for something other than the connection.
  void park(RequestTask& request) { parked_.push_back(request); }
  void finish(RequestTask& request) { finishing_.push_back(request); }
  /// While a ticket is in use, no open that may get another is sent.
  void set_ticket_in_use(bool in_use) { ticket_in_use_ = in_use; }
  void close_region(std::uint64_t id) { closes_.push_back(id); }
  void cancel_call(std::uint32_t id) { cancels_.push_back(id); }
  void add(ControlRequest control) { controls_.push_back(std::move(control)); }
  /// While it is set, no call or atomic is sent.
  void set_paused(bool paused) { paused_ = paused; }
  NameWatches& watches() { return watches_; }

  [[nodiscard]] std::uint32_t credits() const { return credits_; }
  /// Of an open or a control request on this queue pair. Zero until one has been answered.
  [[nodiscard]] Clock::duration shortest_round_trip() const { return shortest_round_trip_; }
  /// When to ask for more credits: `never` if no request is waiting for one, or while the control credit is in use.
  [[nodiscard]] TimePoint next_credit_request() const {
    return !control_out_ && !has_data_credit() && credits_wanted(1) > 0 ? ask_for_credits_after_ : never;
  }
  [[nodiscard]] bool has_work() const { return !calls_.empty() || !finishing_.empty() || has_control_work(); }
  [[nodiscard]] std::array<const IntrusiveList<RequestTask>*, 5> lists() const {
    return {&sent_, &finishing_, &opens_, &calls_, &parked_};
  }

  void pump(queues::Channel& channel, DeviceQueues& queues);
  void on_message(ConstBytes message, queues::Channel& channel);
  /// Forgets what belonged to the queue pair. Its requests are the caller's to end.
  void reset();

 private:
  enum class Credit : bool { control, data };

  [[nodiscard]] bool has_data_credit() const { return data_out_ + 1 < credits_; }
  [[nodiscard]] bool needs_subscription() const { return !subscribed_ && !watches_.empty(); }
  [[nodiscard]] bool has_control_work() const {
    return !opens_.empty() || !closes_.empty() || !cancels_.empty() || !controls_.empty() || needs_subscription();
  }
  /// For the requests that wait, counted up to `most`.
  [[nodiscard]] std::uint32_t credits_wanted(std::uint32_t most) const;
  /// The messages that the server may send: each has a receive.
  [[nodiscard]] std::uint32_t expected() const { return data_out_ + (control_out_ ? 1 : 0) + (subscribed_ ? 1 : 0); }

  void send_on_data_credits(IntrusiveList<RequestTask>& waiting, queues::Channel& channel, DeviceQueues& queues);
  void send_control(queues::Channel& channel, DeviceQueues& queues);
  void subscribe(queues::Channel& channel, const DeviceQueues& queues);
  void send_ids(queues::Channel& channel, wire::MessageType type, std::vector<std::uint64_t>& ids);
  void end_control(wire::Reader* reply);
  bool send_request(RequestTask& request, Credit credit, queues::Channel& channel, DeviceQueues& queues);
  template <class Encode>
  bool send(queues::Channel& channel, wire::MessageType type, Credit credit, Encode encode);
  bool reserve_receive(queues::Channel& channel, std::uint32_t leave) const;

  void note_round_trip(Clock::duration taken);
  void on_control_reply(const wire::Header& header, wire::Reader& in);
  void on_request_reply(const wire::Header& header, wire::Reader& in);

  IntrusiveList<RequestTask> opens_;
  IntrusiveList<RequestTask> calls_;  // And atomics.
  IntrusiveList<RequestTask> sent_;
  IntrusiveList<RequestTask> finishing_;
  IntrusiveList<RequestTask> parked_;
  std::vector<std::uint64_t> closes_;
  std::vector<std::uint64_t> cancels_;
  std::list<ControlRequest> controls_;  // The first may be on the wire.
  NameWatches watches_;

  const std::uint32_t most_credits_;
  std::uint32_t credits_ = wire::initial_credits;
  std::uint32_t data_out_ = 0;
  std::optional<wire::Header> control_out_;
  TimePoint control_sent_;
  Clock::duration shortest_round_trip_{};
  bool subscribed_ = false;  // The server may send one notice.
  bool ticket_in_use_ = false;
  bool paused_ = false;
  std::uint32_t last_id_ = 0;
  TimePoint ask_for_credits_after_;
};

}  // namespace longarm::detail
