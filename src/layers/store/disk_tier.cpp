#include "store/disk_tier.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

namespace longarm::store {
namespace {

void answer_with(Call call, bool found, std::uint64_t size = 0) {
  Answer answer{.verdict = found ? Verdict::done : Verdict::absent, .number = size};
  call.reply(bytes_of(answer));
}

WallTime on_wall_clock(LeaseTime expires) {
  if (expires == LeaseTime::max()) return {};
  return std::chrono::floor<WallTime::duration>(std::chrono::system_clock::now() + (expires - LeaseClock::now()));
}

}  // namespace

struct DiskTier::State {
  struct Load {
    std::optional<Call> call;  // Until it is answered.
    TimePoint deadline;
  };
  using Loads = std::list<Load>;

  void keep_writing();
  void fill(DiskLog::Batch& batch, std::vector<Shard::Snapshot>& taken);
  void read(Loads::iterator load, const std::string& key);
  void complain(const std::exception& error);

  const std::shared_ptr<Shard> shard;

  // Under the shard's lock.
  bool is_closed = false;
  bool is_writing = false;
  bool has_failed = false;

  std::mutex mutex{};
  Loads loads{};
  std::size_t late_loads = 0;
  TimePoint quiet_until{};
};

void DiskTier::State::keep_writing() {
  DiskLog::Batch batch;
  std::vector<Shard::Snapshot> taken;
  for (std::unique_lock lock(shard->mutex);; batch.clear(), taken.clear()) {
    shard->disk_work.wait(
        lock, [&] { return is_closed || !shard->unwritten.empty() || shard->disk->has_unwritten_erasures(); });
    if (is_closed) return;
    is_writing = true;
    lock.unlock();
    std::uint64_t segment = 0;
    try {
      fill(batch, taken);
      segment = shard->disk->write(batch);
    } catch (const std::exception& error) {
      complain(error);
    }
    lock.lock();
    for (const Shard::Snapshot& value : taken) {
      if (shard->table.entry(value.slot) == value.entry) shard->table.stored(value.slot)->segment = segment;
    }
    shard->disk->describe(shard->table.totals());
    is_writing = false;
    has_failed = segment == 0;
    shard->disk_work.notify_all();
    // A write takes whole blocks, so small values had better gather.
    const Duration pause = has_failed ? 1s : shard->disk->is_enough(batch) || batch.size() > 64_KiB ? 0ms : 10ms;
    shard->disk_work.wait_for(lock, pause, [&] { return is_closed; });
  }
}

void DiskTier::State::fill(DiskLog::Batch& batch, std::vector<Shard::Snapshot>& taken) {
  while (!shard->disk->is_enough(batch)) {
    std::unique_lock lock(shard->mutex);
    if (shard->unwritten.empty()) return;
    const Slot slot = shard->unwritten.front();
    shard->unwritten.pop_front();
    shard->is_unwritten[slot] = false;
    const Stored* stored = shard->table.stored(slot);
    if (stored == nullptr || stored->segment >= shard->disk->first_lasting_segment()) continue;
    const Shard::Snapshot value{slot, shard->table.entry(slot), *stored};
    lock.unlock();
    if (!shard->copy_out(value, batch.space(value.entry.size()))) continue;
    lock.lock();
    if (shard->table.entry(slot) != value.entry) continue;
    shard->disk->expect(value.entry.key);
    lock.unlock();
    batch.add(value.stored.key, value.entry.size(), on_wall_clock(value.stored.expires));
    taken.push_back(value);
  }
}

void DiskTier::State::read(Loads::iterator load, const std::string& key) {
  thread_local Mapping buffer;
  const Fingerprint fingerprint = shard->layout.fingerprint(key);
  const std::optional<DiskLog::Place> place = shard->disk->find(fingerprint);
  bool found = false;
  try {
    found = place && shard->bring_back(key, shard->disk->read(key, *place, buffer), *place);
  } catch (const std::exception& error) {
    const auto* ours = dynamic_cast<const Error*>(&error);
    if (ours != nullptr && (ours->errc() == Errc::corrupt || ours->errc() == Errc::not_found)) {
      const std::lock_guard lock(shard->mutex);
      if (shard->disk->forget(fingerprint, key)) shard->disk_work.notify_all();
    }
    if (ours == nullptr || ours->errc() != Errc::not_found) complain(error);  // Its segment may just have made room.
  }
  if (buffer.bytes().size() > 16_MiB) buffer = {};
  std::unique_lock lock(mutex);
  std::optional<Call> call = std::move(load->call);
  late_loads -= call ? 0 : 1;
  loads.erase(load);
  lock.unlock();
  if (call) answer_with(std::move(*call), found);
}

void DiskTier::State::complain(const std::exception& error) {
  const std::lock_guard lock(mutex);
  if (Clock::now() < quiet_until) return;
  quiet_until = Clock::now() + 1min;
  log(LogLevel::warning, "store {} loses values on its disk: {}", quote(shard->names.store), error.what());
}

DiskTier::DiskTier(std::shared_ptr<Shard> shard) : state_(new State{std::move(shard)}) {
  threads_.run([state = state_] { state->keep_writing(); });
}

void DiskTier::find(Call call) {
  const Shard& shard = *state_->shard;
  const std::optional<DiskLog::Place> place =
      shard.disk->find(shard.layout.fingerprint(CallArgs::decode(call.args()).key));
  answer_with(std::move(call), place.has_value(), place ? place->size : 0);
}

void DiskTier::load(Call call) {
  constexpr std::size_t most_loads = 4096;
  const CallArgs request = CallArgs::decode(call.args());
  const Shard& shard = *state_->shard;
  const bool is_on_disk = shard.disk->find(shard.layout.fingerprint(request.key)).has_value();
  std::unique_lock lock(state_->mutex);
  // While the disk is behind, waiting for it would only take the client's calls away from its puts.
  if (is_on_disk && state_->late_loads == 0 && state_->loads.size() < most_loads) {
    const auto load = state_->loads.emplace(state_->loads.end());
    std::function<void()> job = [state = state_, load, key = std::string(request.key)] { state->read(load, key); };
    // No client can make the disk seem late to the others.
    load->deadline = Clock::now() + std::clamp<Duration>(request.time, 250ms, 2s);
    if (threads_.try_run(job) != 0) return void(load->call = std::move(call));
    state_->loads.erase(load);
  }
  lock.unlock();
  answer_with(std::move(call), false);
}

Duration DiskTier::give_up_late_loads() {
  std::vector<Call> late;
  std::unique_lock lock(state_->mutex);
  for (State::Load& load : state_->loads) {
    if (load.call && load.deadline <= Clock::now()) late.push_back(*std::exchange(load.call, std::nullopt));
  }
  state_->late_loads += late.size();
  lock.unlock();
  for (Call& call : late) answer_with(std::move(call), false);
  return 100ms;
}

void DiskTier::close(TimePoint limit) {
  Shard& shard = *state_->shard;
  std::unique_lock lock(shard.mutex);
  shard.disk_work.wait_until(lock, limit, [&] {
    return state_->is_closed || state_->has_failed ||
           (!state_->is_writing && shard.unwritten.empty() && !shard.disk->has_unwritten_erasures());
  });
  state_->is_closed = true;
  shard.disk_work.notify_all();
  shard.disk->unlock();
}

}  // namespace longarm::store
