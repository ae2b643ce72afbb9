// Polling. The usual cases allocate nothing and read no clock.
#include <algorithm>

#include "fabric/verbs/completion_queue.hpp"

namespace longarm::fabric::verbs {
namespace {

/// A shared receive that no queue pair takes goes back to the owner as `discarded`.
bool translate_unusual(const ibv_wc& done, QueueMember* member, Completion& into) {
  using Outcome = QueueMember::Outcome;
  const Outcome outcome = member != nullptr ? member->take_unusual(done, into) : Outcome::dropped;
  if (outcome != Outcome::dropped) return outcome == Outcome::delivered;
  into = {.kind = Completion::Kind::discarded, .receive_id = static_cast<std::uint32_t>(done.wr_id)};
  return purpose_of(done) == Purpose::shared_receive;
}

}  // namespace

/// Returns whether the owner is to see it.
inline bool VerbsCompletionQueue::translate(const ibv_wc& done, Completion& into) {
  QueueMember* const member = members_.with_number(done.qp_num);
  if (member == nullptr || done.status != IBV_WC_SUCCESS || !member->is_open()) [[unlikely]] {
    return translate_unusual(done, member, into);
  }
  return member->take(done, probes_.tick(), into);
}

std::size_t VerbsCompletionQueue::poll(std::span<Completion> into) {
  sleeping_ = false;
  if (backlog_) [[unlikely]] {
    if (has_backlog()) return take_ready(into);
  }
  const int count = ibv_poll_cq(cq_, static_cast<int>(std::min(into.size(), polled_.size())), polled_.data());
  if (count == 0) return 0;
  if (count == 1) return translate(polled_.front(), into.front()) ? 1 : 0;
  return translate_all(count, into.data());
}

/// Sends the probes that are due, and says whether completions are waiting in `ready_`.
bool VerbsCompletionQueue::has_backlog() {
  probes_.send_probes();
  backlog_ = !ready_.empty() || probes_.has_probes_due();
  return !ready_.empty();
}

std::size_t VerbsCompletionQueue::translate_all(int count, Completion* into) {
  if (count < 0) {
    break_down("the completion queue can't be polled");
    return 0;
  }
  Completion* next = into;
  for (const ibv_wc& done : std::span(polled_.data(), static_cast<std::size_t>(count))) {
    if (translate(done, *next)) ++next;
  }
  return static_cast<std::size_t>(next - into);
}

std::size_t VerbsCompletionQueue::take_ready(std::span<Completion> into) {
  std::size_t count = 0;
  while (count < into.size() && ready_taken_ < ready_.size()) {
    const Ready& ready = ready_[ready_taken_++];
    if (ready.completion.kind == Completion::Kind::discarded || members_.find(ready.ticket) != nullptr) {
      into[count++] = ready.completion;
    } else if (ready.shared) {
      into[count++] = {.kind = Completion::Kind::discarded, .receive_id = ready.completion.receive_id};
    }
  }
  if (ready_taken_ == ready_.size()) {
    ready_.clear();
    ready_taken_ = 0;
  }
  return count;
}

void VerbsCompletionQueue::drain() {
  int count = 0;
  while ((count = ibv_poll_cq(cq_, static_cast<int>(polled_.size()), polled_.data())) > 0) {
    for (const ibv_wc& done : std::span(polled_.data(), static_cast<std::size_t>(count))) {
      Completion completion;
      if (!translate(done, completion)) continue;
      const QueueMember* member = members_.with_number(done.qp_num);
      report({completion, member != nullptr ? member->ticket() : 0, purpose_of(done) == Purpose::shared_receive});
    }
  }
  if (count < 0) break_down("the completion queue can't be polled");
}

void VerbsCompletionQueue::report(const Ready& ready) {
  ready_.push_back(ready);
  backlog_ = true;
  if (std::exchange(sleeping_, false)) mailbox_->wakeup().signal();
}

}  // namespace longarm::fabric::verbs
