#include "client/rails/stripe_queue.hpp"

#include "client/rails/link_plan.hpp"

namespace longarm::detail {
namespace {

constexpr std::uint64_t least_share = 64_KiB;
constexpr std::uint64_t most_share = 8_MiB;
constexpr std::uint64_t first_window = 1_MiB;
constexpr double shares_in_window = 4;
/// A window lasts this much longer than two round trips.
constexpr double window_seconds = 0.008;
/// About what it takes to wake a link's thread, and to hear back from it.
constexpr double handover_seconds = 0.0001;
/// What is kept of a rail's measurements at each new one.
constexpr double decay = 0.85;

double seconds_of(Clock::duration time) { return std::chrono::duration<double>(time).count(); }

}  // namespace

StripedRegion::~StripedRegion() {
  if (const std::shared_ptr<StripeQueue> alive = queue.lock()) alive->wake_links();
}

bool StripeQueue::blames_link(const Error& error) { return error.origin() == Origin::network; }

bool StripeQueue::add_rail(std::shared_ptr<Rail> rail, const SocketAddress& address) {
  const std::lock_guard lock(mutex_);
  const auto same_name = [&](const auto& other) { return other->name == rail->name; };
  if (rails_.size() == most_links || std::ranges::any_of(rails_, same_name)) return false;
  rail->info_.address = address.to_string();
  rails_.push_back(std::move(rail));
  return true;
}

void StripeQueue::remove_rail(const Rail& rail) {
  const std::lock_guard lock(mutex_);
  std::erase_if(rails_, [&](const auto& each) { return each.get() == &rail; });
  reconsider();
}

void StripeQueue::remove_links() {
  const std::lock_guard lock(mutex_);
  for (; rails_.size() > 1; rails_.pop_back()) rails_.back()->wake_();
  unfenced_.clear();
  if (!jobs_.empty()) reconsider();
}

bool StripeQueue::has_rail(const Rail& rail) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(rails_, [&](const auto& each) { return each.get() == &rail; });
}

bool StripeQueue::has_links() const {
  const std::lock_guard lock(mutex_);
  return rails_.size() > 1;
}

void StripeQueue::set_connection(Rail& rail, const ConnectionInfo* connection) {
  const std::lock_guard lock(mutex_);
  rail.recent_bytes_ = rail.recent_seconds_ = 0;
  rail.info_.up = connection != nullptr;
  if (rail.info_.up) rail.info_ = {connection->peer, connection->transport, connection->device, true, rail.info_.bytes};
  reconsider();
}

void StripeQueue::set_place(Rail& rail, DevicePlace place) {
  const std::lock_guard lock(mutex_);
  rail.place_ = std::move(place);
}

std::vector<LinkInfo> StripeQueue::links() const {
  std::vector<LinkInfo> all;
  const std::lock_guard lock(mutex_);
  for (std::size_t index = 0; rails_.size() > 1 && index < rails_.size(); ++index) all.push_back(rails_[index]->info_);
  return all;
}

void StripeQueue::wake_links() const {
  const std::lock_guard lock(mutex_);
  for (std::size_t index = 1; index < rails_.size(); ++index) rails_[index]->wake_();
}

void StripeQueue::wake_links_for(const StripedJob& job) const {
  std::unique_lock lock(mutex_);
  if (bytes_left(job) == 0) return;
  lock.unlock();
  wake_links();
}

// A job that the main connection has failed at has no chance left once no link can carry it.
void StripeQueue::reconsider() {
  for (const auto& job : jobs_) {
    if (job->main_error_ && !job->error_ && !any_link_is_able(*job)) stop_locked(*job, *job->main_error_);
  }
  for (const auto& rail : rails_) rail->wake_();
}

void StripeQueue::add_job(std::shared_ptr<StripedJob> job) {
  const std::lock_guard lock(mutex_);
  untaken_bytes_ += bytes_left(*job);
  jobs_.push_back(std::move(job));
  ++jobs_added_;
}

bool StripeQueue::has_had_jobs(Rail& rail) const {
  const std::lock_guard lock(mutex_);
  return std::exchange(rail.jobs_seen_, jobs_added_) != jobs_added_ || !jobs_.empty();
}

bool StripeQueue::has_jobs() const {
  const std::lock_guard lock(mutex_);
  return !jobs_.empty();
}

std::uint64_t StripeQueue::bytes_left(const StripedJob& job) {
  return job.error_ ? 0 : job.untaken.bytes_left() + job.returned_bytes_;
}

void StripeQueue::stop(StripedJob& job, const Error& why, Duration main_grace, Duration links_grace) {
  const std::lock_guard lock(mutex_);
  stop_locked(job, why, main_grace, links_grace);
  for (const auto& rail : rails_) rail->wake_();
}

void StripeQueue::stop_locked(StripedJob& job, const Error& why, Duration main_grace, Duration links_grace) {
  untaken_bytes_ -= bytes_left(job);
  if (!job.error_) job.error_ = why;
  job.main_grace_ends_ = std::min(job.main_grace_ends_, deadline_after(Clock::now(), main_grace));
  job.links_grace_ends_ = std::min(job.links_grace_ends_, deadline_after(Clock::now(), links_grace));
}

void StripeQueue::wait_for_links(const StripedJob& job) {
  std::unique_lock lock(mutex_);
  stripe_back_.wait(lock, [&] { return job.stripes_on_links_ == 0; });
}

std::vector<StripeQueue::Ended> StripeQueue::take_ended() {
  std::vector<Ended> ended;
  const std::lock_guard lock(mutex_);
  std::erase_if(jobs_, [&](const std::shared_ptr<StripedJob>& job) {
    if (job->stripes_on_main_ + job->stripes_on_links_ > 0 || bytes_left(*job) > 0) return false;
    ended.push_back({job->task, job->error_});
    return true;
  });
  return ended;
}

bool StripeQueue::is_able(const Rail& rail, const StripedJob& job) {
  return rail.info_.up && std::ranges::find(job.refused_by_, rail.name) == job.refused_by_.end();
}

bool StripeQueue::any_link_is_able(const StripedJob& job) const {
  return std::any_of(rails_.begin() + 1, rails_.end(), [&](const auto& rail) { return is_able(*rail, job); });
}

bool StripeQueue::is_meant_for(const Rail& rail, const StripedJob& job) const {
  if (!is_able(rail, job) || (is_main(rail) && job.main_error_)) return is_main(rail) && !any_link_is_able(job);
  return job.gpu == nullptr || std::ranges::none_of(rails_, [&](const auto& other) {
           return is_able(*other, job) && !(is_main(*other) && job.main_error_) &&
                  other->place_.nearness(*job.gpu) > rail.place_.nearness(*job.gpu);
         });
}

std::shared_ptr<StripedJob> StripeQueue::next_job(const Rail& rail) const {
  const std::lock_guard lock(mutex_);
  const auto found =
      std::ranges::find_if(jobs_, [&](const auto& job) { return bytes_left(*job) > 0 && is_meant_for(rail, *job); });
  return found != jobs_.end() ? *found : nullptr;
}

std::uint64_t StripeQueue::stripe_size(const Rail& rail, const StripedJob& job, Clock::duration round_trip) const {
  const double rate = rail.rate();
  const auto in_flight = static_cast<double>(rail.in_flight_);
  const double window =
      rate > 0 ? std::max(rate * (2 * seconds_of(round_trip) + window_seconds), shares_in_window * least_share)
               : first_window;
  if (in_flight >= window) return 0;
  const double size = std::min<double>(window / shares_in_window, most_share);
  if (rate == 0) return static_cast<std::uint64_t>(size);

  auto all_bytes = static_cast<double>(untaken_bytes_);
  double all_rates = 0;
  for (const auto& each : rails_) {
    if (!is_meant_for(*each, job)) continue;
    all_bytes += static_cast<double>(each->in_flight_);
    all_rates += each->rate() > 0 ? each->rate() : rate;
  }
  const double fair =
      rate * (all_bytes / std::max(all_rates, rate) + (is_main(rail) ? handover_seconds : 0)) - in_flight;
  // An idle link leaves a short rest to the main connection, which never leaves it to another.
  const bool may_pass = rail.in_flight_ > 0 || (!is_main(rail) && is_meant_for(*rails_.front(), job));
  if (may_pass && fair < static_cast<double>(std::min(bytes_left(job), least_share))) return 0;
  return static_cast<std::uint64_t>(std::max<double>(std::min(fair, size), least_share));
}

std::optional<Stripe> StripeQueue::take(Rail& rail, const std::shared_ptr<StripedJob>& job,
                                        Clock::duration round_trip) {
  const std::lock_guard lock(mutex_);
  const std::uint64_t before = bytes_left(*job);
  std::uint64_t room = before > 0 ? stripe_size(rail, *job, round_trip) : 0;
  if (room == 0) return std::nullopt;

  Stripe stripe{.job = job, .parts{}, .fences{}};
  while (room > 0 && !job->returned_.empty()) {
    Extent& rest = job->returned_.back();
    const std::uint64_t length = std::min(room, rest.bytes.size());
    stripe.parts.push_back({rest.offset, rest.bytes.first(length)});
    rest = {rest.offset + length, rest.bytes.subspan(length)};
    if (rest.bytes.empty()) job->returned_.pop_back();
    job->returned_bytes_ -= length;
    room -= length;
  }
  job->untaken.take(room, stripe.parts);
  stripe.bytes = before - bytes_left(*job);
  if (job->opcode == fabric::Opcode::write) stripe.fences = unfenced_;

  untaken_bytes_ -= stripe.bytes;
  ++(is_main(rail) ? job->stripes_on_main_ : job->stripes_on_links_);
  if (rail.in_flight_ == 0) rail.measured_until_ = Clock::now();
  rail.in_flight_ += stripe.bytes;
  return stripe;
}

void StripeQueue::refuse(const Rail& rail, StripedJob& job) {
  const std::lock_guard lock(mutex_);
  job.refused_by_.push_back(rail.name);
  reconsider();
}

std::optional<std::pair<Error, Duration>> StripeQueue::stopped(const Rail& rail, const StripedJob& job) const {
  const std::lock_guard lock(mutex_);
  if (!job.error_) return std::nullopt;
  const TimePoint end = is_main(rail) ? job.main_grace_ends_ : job.links_grace_ends_;
  return std::pair(*job.error_, std::chrono::floor<Duration>(end - std::min(end, Clock::now())));
}

void StripeQueue::note_stripe_back(Rail& rail, const Stripe& stripe) {
  StripedJob& job = *stripe.job;
  rail.in_flight_ -= stripe.bytes;
  if (is_main(rail)) {
    --job.stripes_on_main_;
  } else if (--job.stripes_on_links_ == 0) {
    stripe_back_.notify_all();
    rails_.front()->wake_();
  }
}

void StripeQueue::succeed(Rail& rail, const Stripe& stripe) {
  const std::lock_guard lock(mutex_);
  const TimePoint now = Clock::now();
  rail.recent_seconds_ = rail.recent_seconds_ * decay + seconds_of(now - std::exchange(rail.measured_until_, now));
  rail.recent_bytes_ = rail.recent_bytes_ * decay + static_cast<double>(stripe.bytes);
  rail.info_.bytes += stripe.bytes;
  for (const std::uint64_t gone : stripe.fences) std::erase(unfenced_, gone);
  stripe.job->main_error_.reset();
  note_stripe_back(rail, stripe);
}

void StripeQueue::fail(Rail& rail, const Stripe& stripe, const Error& why) {
  const std::lock_guard lock(mutex_);
  StripedJob& job = *stripe.job;
  note_stripe_back(rail, stripe);
  if (job.error_) return;
  job.returned_.insert(job.returned_.end(), stripe.parts.begin(), stripe.parts.end());
  job.returned_bytes_ += stripe.bytes;
  untaken_bytes_ += stripe.bytes;
  if (is_main(rail) && blames_link(why)) {
    if (!job.main_error_) job.main_error_ = why;
  } else if (is_main(rail)) {
    stop_locked(job, why);
  } else if (!blames_link(why)) {
    job.refused_by_.push_back(rail.name);
  }
  reconsider();
}

void StripeQueue::add_unfenced(std::uint64_t connection_id) {
  const std::lock_guard lock(mutex_);
  if (std::ranges::find(unfenced_, connection_id) == unfenced_.end()) unfenced_.push_back(connection_id);
}

std::vector<std::uint64_t> StripeQueue::unfenced() const {
  const std::lock_guard lock(mutex_);
  return unfenced_;
}

}  // namespace longarm::detail
