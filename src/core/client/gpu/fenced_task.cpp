#include "client/gpu/fenced_task.hpp"

#include "base/units.hpp"

namespace longarm::detail {

FencedTask::FencedTask(Peer& peer, const std::optional<Duration>& timeout)
    : Task(peer.scheduler()),
      peer_(peer.shared_from_this()),
      timeout_(timeout.value_or(peer.network().options().timeout)),
      timer_(scheduler().loop(), [this] { step(); }) {}

Bytes FencedTask::admit(ConstBytes bytes) {
  const Bytes settled = fence_.add(bytes);
  leases_.hold(peer_->memory().pins, settled);
  return settled;
}

Task& FencedTask::start(IntrusiveList<Task>& list) {
  list.push_back(*this);
  step();
  return *this;
}

void FencedTask::step() {
  try {
    if (fence_.passed()) return advance();
    const TimePoint now = Clock::now();
    if (now >= deadline_after(started_, timeout_)) {
      throw make_error(Errc::timed_out, "timed out after {} waiting for the work that was queued on the GPU's stream",
                       format_duration(timeout_))
          .with_origin(Origin::caller);
    }
    advance_by(now + memory::StreamFence::pause_after(now - started_));
  } catch (const Error& why) {
    give_up(why);
  } catch (const std::bad_alloc&) {
    give_up({Errc::host_limit, "out of memory while moving GPU memory"});
  }
}

void FencedTask::on_end() {
  timer_.cancel();
  leases_.release();
}

}  // namespace longarm::detail
