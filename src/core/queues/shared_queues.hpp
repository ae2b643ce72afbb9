#pragma once
// One thread's share of one device: a completion queue, receives, and the channels that use them.

#include <array>
#include <optional>

#include "loop/event_loop.hpp"
#include "queues/message_buffers.hpp"
#include "wire/messages.hpp"

namespace longarm::queues {

class Channel;

/// A resource that channels share, and take turns at when it runs out. A turn ends at the first channel that
/// can't have what it waits for, so those that may take the last receives have a line of their own.
enum class Resource : std::uint8_t {
  entries,
  receives,
  control_receives,
  send_buffers,
  small_staging,
  large_staging,
  keys,
  count
};

/// A channel's place in one of the lists of its `SharedQueues`.
struct ChannelHook : ListHook {
  Channel* channel = nullptr;
};

struct QueueSizes {
  std::uint32_t entries = 0;       ///< Of the completion queue.
  std::uint32_t receives = 0;      ///< The most that may be promised to channels.
  std::uint32_t spare = 0;         ///< Posted beyond those promised, against peers that ignore their credits.
  std::uint32_t replacements = 0;  ///< Room for receives that stand in for those that dead queue pairs may have taken.
  std::uint32_t send_buffers = 0;
  bool prefilled = false;  ///< Everything is allocated and posted at the start.

  /// The most receives, spare ones included, that leave enough of a completion queue for sending.
  static std::uint32_t most_receives(const fabric::Capabilities& device, std::uint64_t entries);
  static std::uint32_t spare_among(std::uint32_t receives) { return std::min(32U, receives / 4); }
};

/// It outlives its channels.
///
/// Work comes in two phases. While completions are handed out, owners only take note, and destroy no channel.
/// Then each channel that has something to do is pumped, or told that it is closed.
class SharedQueues final : loop::Pollable {
 public:
  SharedQueues(loop::EventLoop& loop, std::shared_ptr<memory::Domain> domain, const QueueSizes& size);
  SharedQueues(const SharedQueues&) = delete;
  SharedQueues& operator=(const SharedQueues&) = delete;
  ~SharedQueues();

  [[nodiscard]] memory::Domain& domain() const { return *domain_; }
  [[nodiscard]] bool shares_receives() const { return shared_receives_.has_value(); }

  /// Gives channels that wait for `resource` their turn at the next pump.
  void released(Resource resource) {
    if (waiting_[static_cast<std::size_t>(resource)].empty()) return;
    freed_ |= 1U << static_cast<unsigned>(resource);
    loop_.request_flush();
  }
  /// Closes every channel, and tells their owners.
  void close_all(const std::string& reason);

 private:
  friend class Channel;
  static constexpr std::size_t max_batch = 64;
  static constexpr std::size_t max_inline_messages = 16;

  bool poll() override;
  bool arm() override;
  void flush() override { pump(); }
  /// The second phase. Not from within either phase.
  void pump();
  void service();
  void dispatch_all(std::size_t count);
  void dispatch(const fabric::Completion& completion);
  void wake(std::size_t resource);
  void refill();
  void fill_receives(std::uint32_t more);
  void break_channels(const std::string& reason);
  [[nodiscard]] bool has_work() const { return freed_ != 0 || !scheduled_.empty(); }

  loop::EventLoop& loop_;
  std::shared_ptr<memory::Domain> domain_;
  QueueSizes size_;
  MessageBuffers buffers_;
  memory::ResourceCounter::Token counted_;
  std::unique_ptr<fabric::CompletionQueue> completions_;
  std::optional<SharedReceives> shared_receives_;
  loop::Watch watch_;

  std::uint32_t free_entries_ = 0;
  std::uint32_t free_send_buffers_ = 0;
  std::uint32_t promised_receives_ = 0;
  bool refill_due_ = false;
  unsigned freed_ = 0;

  IntrusiveList<ChannelHook> channels_;
  IntrusiveList<ChannelHook> scheduled_;
  std::array<IntrusiveList<ChannelHook>, static_cast<std::size_t>(Resource::count)> waiting_;

  // The batch that the channel being pumped is building.
  std::array<fabric::WorkRequest, max_batch> batch_;
  std::array<wire::MessageSpace, max_inline_messages> inline_messages_;
  std::array<fabric::Completion, 32> polled_;
};

}  // namespace longarm::queues
