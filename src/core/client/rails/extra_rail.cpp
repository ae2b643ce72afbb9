#include "client/rails/extra_rail.hpp"

#include "base/log.hpp"
#include "client/engine.hpp"
#include "client/request/open_task.hpp"

namespace longarm::detail {
namespace {

constexpr auto link_patience = 5s;
constexpr auto link_idle_time = 30s;

}  // namespace

ExtraRail::ExtraRail(Engine& engine) : RailWorker(engine.scheduler()), engine_(engine) {}

void ExtraRail::start(Plan plan, std::function<void()> on_left) {
  queue_ = std::move(plan.queue);
  rail_ = std::move(plan.rail);
  address_ = plan.address;
  server_id_ = plan.server_id;
  on_left_ = std::move(on_left);
  wake_ = waker();
  timer_.emplace(scheduler_.loop(), wake_);
  last_needed_ = Clock::now();
  wake_();
}

void ExtraRail::leave() {
  disconnect({Errc::connection_lost, "the link is no longer used"});
  queue_->remove_rail(*rail_);
  timer_.reset();
  std::exchange(on_left_, nullptr)();
}

void ExtraRail::advance() {
  if (!on_left_) return;
  const TimePoint now = Clock::now();
  const bool needed = queue_->has_had_jobs(*rail_);  // On a busy host, this thread may run only between transfers.
  if (needed) last_needed_ = now;
  if (!queue_->has_rail(*rail_) || now >= last_needed_ + link_idle_time) return leave();

  if (!peer_ && needed && now >= retry_at_) {
    peer_ = engine_.make_peer({address_, server_id_});
    dial(*peer_, link_patience);
  }
  if (const std::optional<Error> blame = peer_ ? tend_connection() : std::nullopt) {
    log(pause_.count() == 0 && has_worked_ ? LogLevel::info : LogLevel::debug, "going on without the link to {}: {}",
        address_.to_string(), blame->what());
    disconnect(*blame);
    // An address that has never answered probably isn't meant for this host.
    pause_ = std::clamp<Clock::duration>(2 * pause_, 50ms, has_worked_ ? 1s : 30s);
    retry_at_ = now + pause_;
  }
  timer_->set(!peer_ && needed ? retry_at_ : last_needed_ + link_idle_time);
}

std::optional<Error> ExtraRail::tend_connection() {
  if (is_dialing()) {
    if (std::optional<Error> failure = end_dialing(false); failure || is_dialing()) return failure;
    has_worked_ = true;
    pause_ = {};
    peer_->ask_for_rings();
  }
  if (peer_->domain() == nullptr) return Error(Errc::connection_lost, "its connection was lost");
  note_connection(peer_.get());
  stop_stripes();
  if (std::optional<Error> blame = collect(*peer_)) return blame;
  if (std::optional<Error> blame = tend_regions()) return blame;
  take_stripes(*peer_);
  return std::nullopt;
}

std::optional<Error> ExtraRail::tend_regions() {
  std::optional<Error> blame;
  for (Opened& opened : regions_) {
    if (opened.opening == nullptr || !opened.opening->ended()) continue;
    Task& task = *std::exchange(opened.opening, nullptr);
    if (!task.error) task.move_value(&opened.handle);
    if (task.error && StripeQueue::blames_link(*task.error)) blame = task.error;
    scheduler_.destroy(task);
  }
  regions_.remove_if([](const Opened& opened) { return opened.opening == nullptr && opened.wanted.expired(); });
  return blame;
}

std::shared_ptr<OpenRegion> ExtraRail::region_for(StripedJob& job) {
  const std::shared_ptr<const StripedRegion> wanted = job.region.lock();
  if (!wanted) return nullptr;
  const auto opened = std::ranges::find_if(regions_, [&](const Opened& each) { return each.wanted.lock() == wanted; });
  if (opened == regions_.end()) {
    Task& task =
        peer_->start_request<OpenTask>(wanted->info.name, OpenOptions{.timeout = link_patience}, wanted->info.id);
    task.observer = this;
    regions_.push_back({wanted, &task});
    return nullptr;
  }
  if (opened->opening != nullptr) return nullptr;
  if (opened->handle) {
    const std::shared_ptr<OpenRegion>& region = Internal::handle(*opened->handle).part();
    if (region->peer == peer_ && !region->local && region->info.size == wanted->info.size) return region;
  }
  queue_->refuse(*rail_, job);
  return nullptr;
}

void ExtraRail::disconnect(const Error& why) {
  if (!peer_) return;
  note_connection(nullptr);
  peer_->close(why);
  collect(*peer_);
  end_dialing(true);
  tend_regions();
  regions_.clear();
  peer_.reset();
}

}  // namespace longarm::detail
