#pragma once
// One queue pair, with the accounts that keep it within its send slots, completion entries and receives.

#include "queues/shared_queues.hpp"
#include "queues/split.hpp"

namespace longarm::queues {

/// What a channel reports to. An exception from any but the last closes the channel.
class ChannelOwner {
 public:
  // While completions are handed out: these take note, and neither post nor destroy a channel.
  virtual void on_message(ConstBytes message) = 0;
  virtual void on_batch(std::uint64_t /*batches_done*/) noexcept {}
  virtual void on_established() {}

  /// Adds what it can to the channel, which is flushed afterwards. It doesn't destroy the channel.
  /// Returns true to be pumped again when the next batch is done.
  virtual bool pump() { return false; }
  /// It must destroy the channel.
  virtual void on_closed() = 0;

 protected:
  ~ChannelOwner() = default;
};

struct ChannelShape {
  std::uint32_t send_slots = 0;
  std::uint32_t initiator_depth = 0;
  std::uint32_t responder_depth = 0;
  std::uint32_t receives = 0;                           ///< Promised from the start.
  std::uint32_t most_receives = wire::default_credits;  ///< That may ever be promised at one time.
};

class Channel {
 public:
  using Opener = std::function<std::unique_ptr<fabric::QueuePair>(const fabric::QueuePairConfig&)>;

  Channel(SharedQueues& shared_queues, ChannelOwner& owner, const ChannelShape& shape, const Opener& open);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  [[nodiscard]] SharedQueues& shared_queues() const { return shared_queues_; }
  [[nodiscard]] fabric::QueuePair& queue_pair() const { return *queue_pair_; }
  [[nodiscard]] const RequestLimits& limits() const { return limits_; }
  void hand_to(ChannelOwner& owner) { owner_ = &owner; }

  /// Sets how much payload may be on the wire. It is cut into at least four batches, so that they overlap.
  void set_window(std::uint64_t bytes);
  static constexpr std::uint64_t default_window = 8_MiB;
  /// Larger requests would gain nothing, and make progress harder to see.
  static constexpr std::uint64_t max_request_bytes = 1_MiB;

  /// Has the owner pumped soon.
  void schedule() {
    if (!scheduled_.linked()) shared_queues_.scheduled_.push_back(scheduled_);
    shared_queues_.loop_.request_flush();
  }
  /// Has the owner pumped when it is this channel's turn at `resource`.
  void wait_for(Resource resource);

  /// Stops all traffic. The owner hears of it at the next pump.
  void close(std::string reason);
  [[nodiscard]] bool is_closed() const { return closed_; }
  /// Why it closed. The cause is `broken` unless the fabric knew better.
  [[nodiscard]] const fabric::CloseReason& close_reason() const { return close_reason_; }

  // Building a batch, inside `pump` only. When one of these finds no room, the owner is pumped once there is.

  /// Requests to fill in and then `add`.
  std::span<fabric::WorkRequest> room();
  /// As `room`, but empty while much payload is on the wire: giving up has to wait for all of that.
  std::span<fabric::WorkRequest> payload_room() {
    return bytes_out_ < window_ ? room() : std::span<fabric::WorkRequest>();
  }

  /// Returns the number of the batch that they went into.
  std::uint64_t add(std::size_t requests, std::uint64_t bytes = 0, bool confirm_writes = false);
  /// Copies a message into the batch, or returns false.
  bool send(ConstBytes message);
  void flush();

  /// Outside `pump`: posts one read or write as a batch of its own, and returns its number. Returns 0 if there is
  /// no room, or if others are in line for it.
  std::uint64_t post_alone(const fabric::WorkRequest& request) {
    if (std::min(send_slots_ - slots_out_, shared_queues_.free_entries_) <= fabric::batch_overhead ||
        bytes_out_ >= window_ || shared_queues_.has_work()) {
      return 0;
    }
    bytes_out_ += request.length;
    post({&request, 1}, request.length, request.opcode == fabric::Opcode::write);
    return batches_posted_;
  }

  /// Batches are numbered from 1.
  [[nodiscard]] std::uint64_t open_batch() const { return batches_posted_ + 1; }
  [[nodiscard]] std::uint64_t batches_done() const { return batches_done_; }
  /// Whether nothing is on the wire, and no pump is due.
  [[nodiscard]] bool idle() const { return batches_done_ == batches_posted_ && !scheduled_.linked(); }
  /// Grows whenever anything moves.
  [[nodiscard]] std::uint64_t progress() const { return batches_done_ + queue_pair_->progress(); }
  [[nodiscard]] std::uint64_t served_bytes() const { return queue_pair_->served_bytes(); }
  [[nodiscard]] std::uint64_t backlog() const { return queue_pair_->backlog(); }

  /// Adds to the receives that are posted for this channel, unless the shared queues would have fewer than `leave`
  /// left.
  bool promise_receives(std::uint32_t count, std::uint32_t leave = 0);
  /// Gives back what it can of those beyond `count`: a queue pair's own receives stay until it is destroyed.
  void keep_receives(std::uint32_t count);
  [[nodiscard]] std::uint32_t receives() const { return receives_; }
  [[nodiscard]] std::uint32_t most_receives() const;

 private:
  friend class SharedQueues;

  static constexpr std::uint64_t max_batch_bytes = 2_MiB;

  static constexpr std::uint32_t max_send_buffers =
      4;  // So that a peer that doesn't read can't hold all the shared ones.

  struct Batch {
    std::uint32_t slots = 0;
    std::uint32_t bytes = 0;
  };

  void post(std::span<const fabric::WorkRequest> requests, std::uint32_t bytes, bool confirm_writes) {
    if (batches_posted_ - batches_done_ > ring_mask_) [[unlikely]]
      grow_ring();
    const auto slots = static_cast<std::uint32_t>(requests.size()) + fabric::batch_overhead;
    ring_[++batches_posted_ & ring_mask_] = {slots, bytes};
    slots_out_ += slots;
    shared_queues_.free_entries_ -= slots;
    shared_queues_.loop_.expect_work();
    queue_pair_->post(requests, confirm_writes);
  }
  void grow_ring();
  void run();
  void batch_done() {
    const Batch batch = ring_[++batches_done_ & ring_mask_];
    slots_out_ -= batch.slots;
    bytes_out_ -= batch.bytes;
    shared_queues_.free_entries_ += batch.slots;
    shared_queues_.released(Resource::entries);
    if (send_buffers_held_ > 0) free_send_buffers(batches_done_);
    if (pump_after_batch_) schedule();
    if (!closed_) owner_->on_batch(batches_done_);
  }
  void received(MessageBuffer& buffer, std::uint32_t length);
  void established();
  void closed();
  void free_send_buffers(std::uint64_t through_batch);
  void release();
  template <class Step>
  void guarded(Step step);

  SharedQueues& shared_queues_;
  ChannelOwner* owner_;
  RequestLimits limits_;
  memory::ResourceCounter::Token counted_;
  std::unique_ptr<fabric::QueuePair> queue_pair_;
  bool closed_ = false;
  bool pump_after_batch_ = false;
  fabric::CloseReason close_reason_;

  std::uint32_t send_slots_;
  std::uint32_t most_receives_;
  std::uint32_t slots_out_ = 0;
  std::uint64_t bytes_out_ = 0;
  std::uint64_t window_ = default_window;
  std::uint64_t batches_posted_ = 0;
  std::uint64_t batches_done_ = 0;
  std::vector<Batch> ring_ = std::vector<Batch>(2);  // The posted batches, by number.
  std::uint64_t ring_mask_ = 1;
  std::uint32_t open_requests_ = 0;
  std::uint32_t open_bytes_ = 0;
  bool open_confirms_ = false;
  std::uint32_t open_inline_messages_ = 0;

  std::uint32_t receives_ = 0;
  std::uint32_t send_buffers_held_ = 0;
  IntrusiveList<MessageBuffer> own_receives_;
  IntrusiveList<MessageBuffer> send_buffers_;

  ChannelHook member_;
  ChannelHook scheduled_;
  std::array<ChannelHook, static_cast<std::size_t>(Resource::count)> waiting_;
};

}  // namespace longarm::queues
