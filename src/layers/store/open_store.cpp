#include "store/open_store.hpp"

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/waiting.hpp"

namespace longarm::store {
namespace {

// The server evicts by what it has been told, so it hears before much of the store has been used, or much time passed.
constexpr std::uint64_t unreported_share = 32;
constexpr auto unreported_time = 100ms;
// While a report is unanswered, one hit in this many looks whether it still is.
constexpr std::uint32_t hits_between_looks = 32;

}  // namespace

Operation<std::shared_ptr<OpenStore>> OpenStore::open(Connection server, const Names& names, bool checks_owner,
                                                      Duration timeout) {
  const RemoteRegion region = co_await server.async_open(names.region, {.timeout = timeout});
  if (region.size() < sizeof(Header)) fail(Errc::protocol, "region {} is not a store", quote(names.region));
  Layout layout;
  co_await region.async_read(0, bytes_of(layout), {timeout});
  layout.check(region.info());
  auto store = std::make_shared<OpenStore>(server, region, layout, names.hits, checks_owner);
  if (checks_owner) co_await store->renew_lease(timeout);
  co_return store;
}

OpenStore::OpenStore(Connection its_connection, RemoteRegion its_region, const Layout& its_layout,
                     std::string hits_method, bool checks_owner)
    : connection(std::move(its_connection)),
      region(std::move(its_region)),
      layout(its_layout),
      transport(region.transport()),
      is_on_this_host(transport == Transport::local || connection.info().same_host),
      largest_value(std::min({layout.capacity, connection.info().max_payload, std::uint64_t{max_value_size}})),
      hits_method_(std::move(hits_method)),
      epoch_(checks_owner ? UINT64_MAX : no_epoch),
      lease_end_(checks_owner ? LeaseTime() : LeaseTime::max()) {}

OpenStore::~OpenStore() { cancel_in_a_hurry(report_); }

LeaseClock::duration OpenStore::lease_left() const {
  const LeaseTime end = lease_end_.load(std::memory_order_relaxed);
  return end == LeaseTime::max() ? LeaseClock::duration::max() : end - LeaseClock::now();
}

// `LeaseClock` has no coarse form. The coarse wall clock also moves while the host is suspended, so until it has
// changed, in either direction, no more than a tick has passed.
bool OpenStore::has_ample_lease() {
  timespec wall{};
  const bool has_tick = clock_gettime(CLOCK_REALTIME_COARSE, &wall) == 0;
  const std::int64_t tick = wall.tv_sec * 1'000'000'000 + wall.tv_nsec;
  if (has_tick && tick == ample_at_.load(std::memory_order_relaxed)) return true;
  if (lease_left() < lease_renewal_margin) return false;
  ample_at_.store(tick, std::memory_order_relaxed);
  return true;
}

Operation<bool> OpenStore::renew_lease(Duration timeout) {
  const LeaseTime asked = LeaseClock::now();
  Operation<Reply> call =
      connection.async_call(hits_method_, args_for({}), {.timeout = timeout, .timeout_follows_progress = true});
  const Reply reply = co_await call;
  co_return read_answer(reply, asked).lease_ms > 0;
}

void OpenStore::report_hits() {
  // A call that timed out would reset the connection, and the gets on it.
  if (report_.done()) report_ = renew_lease(Duration::max());
  const std::lock_guard lock(mutex_);
  reported_at_ = coarse_now();
  bytes_hit_ = 0;
}

Operation<void> OpenStore::report_last_hits() {
  std::unique_lock lock(mutex_);
  const bool has_hits = hits_.count > 0 || hits_.misses > 0;
  lock.unlock();
  if (has_hits || !report_.done()) co_await renew_lease(Duration::max());
}

bool OpenStore::note_hit(const Located& found) {
  const std::lock_guard lock(mutex_);
  const auto slot = static_cast<Slot>(found.slot);
  if (hits_.count < UINT32_MAX) ++hits_.count;
  if (hits_.slot_count == Hits::most_slots) return hits_.count % hits_between_looks == 0;
  if (hits_.slot_count == 0 || hits_.slots[hits_.slot_count - 1] != slot) {
    hits_.slots[hits_.slot_count++] = slot;
    bytes_hit_ += found.entry.size();
  }
  return hits_.slot_count == Hits::most_slots || bytes_hit_ >= layout.capacity / unreported_share ||
         coarse_now() >= reported_at_ + unreported_time;
}

bool OpenStore::note_miss() {
  const std::lock_guard lock(mutex_);
  if (hits_.misses < UINT32_MAX) ++hits_.misses;
  return coarse_now() >= reported_at_ + unreported_time;
}

std::string OpenStore::args_for(std::string_view key, Duration time) {
  const std::lock_guard lock(mutex_);
  std::string args = CallArgs::encode(key, epoch_, hits_, time);
  if (hits_.count > 0) reported_at_ = coarse_now();
  hits_.count = hits_.slot_count = hits_.misses = 0;
  bytes_hit_ = 0;
  return args;
}

Answer OpenStore::read_answer(const Reply& reply, LeaseTime asked) {
  const Answer answer = Answer::decode(reply.result);
  if (epoch_ == no_epoch) return answer;
  if (answer.epoch == no_epoch) fail(Errc::protocol, "the server's store is not the kind that its registry entry says");
  epoch_ = answer.epoch;
  // From when it was asked for, since the answer may have been long on its way.
  lease_end_ = std::max(lease_end_.load(), asked + Duration(answer.lease_ms));
  return answer;
}

}  // namespace longarm::store
