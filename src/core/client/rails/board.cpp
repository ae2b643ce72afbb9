#include "client/rails/board.hpp"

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
/// What is kept of a seat's measurements at each new one.
constexpr double decay = 0.85;

double seconds_of(Clock::duration time) { return std::chrono::duration<double>(time).count(); }

}  // namespace

SpreadRegion::~SpreadRegion() {
  if (const std::shared_ptr<Board> alive = board.lock()) alive->wake_links();
}

bool Board::blames_link(const Error& error) { return error.origin() == Origin::network; }

bool Board::add_seat(std::shared_ptr<Seat> seat, const SocketAddress& address) {
  const std::lock_guard lock(mutex_);
  const auto same_name = [&](const auto& other) { return other->name == seat->name; };
  if (seats_.size() == most_links || std::ranges::any_of(seats_, same_name)) return false;
  seat->info_.address = address.to_string();
  seats_.push_back(std::move(seat));
  return true;
}

void Board::remove_seat(const Seat& seat) {
  const std::lock_guard lock(mutex_);
  std::erase_if(seats_, [&](const auto& each) { return each.get() == &seat; });
  reconsider();
}

void Board::remove_links() {
  const std::lock_guard lock(mutex_);
  for (; seats_.size() > 1; seats_.pop_back()) seats_.back()->wake_();
  unfenced_.clear();
  if (!jobs_.empty()) reconsider();
}

bool Board::is_seated(const Seat& seat) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(seats_, [&](const auto& each) { return each.get() == &seat; });
}

bool Board::has_links() const {
  const std::lock_guard lock(mutex_);
  return seats_.size() > 1;
}

void Board::set_connection(Seat& seat, const ConnectionInfo* connection) {
  const std::lock_guard lock(mutex_);
  seat.recent_bytes_ = seat.recent_seconds_ = 0;
  seat.info_.up = connection != nullptr;
  if (seat.info_.up) seat.info_ = {connection->peer, connection->transport, connection->device, true, seat.info_.bytes};
  reconsider();
}

void Board::set_place(Seat& seat, DevicePlace place) {
  const std::lock_guard lock(mutex_);
  seat.place_ = std::move(place);
}

std::vector<LinkInfo> Board::links() const {
  std::vector<LinkInfo> all;
  const std::lock_guard lock(mutex_);
  for (std::size_t index = 0; seats_.size() > 1 && index < seats_.size(); ++index) all.push_back(seats_[index]->info_);
  return all;
}

void Board::wake_links() const {
  const std::lock_guard lock(mutex_);
  for (std::size_t index = 1; index < seats_.size(); ++index) seats_[index]->wake_();
}

void Board::wake_links_for(const SpreadJob& job) const {
  std::unique_lock lock(mutex_);
  if (bytes_left(job) == 0) return;
  lock.unlock();
  wake_links();
}

// A job that the main connection has failed at has no chance left once no link can carry it.
void Board::reconsider() {
  for (const auto& job : jobs_) {
    if (job->main_error_ && !job->error_ && !any_link_is_able(*job)) stop_locked(*job, *job->main_error_);
  }
  for (const auto& seat : seats_) seat->wake_();
}

void Board::add_job(std::shared_ptr<SpreadJob> job) {
  const std::lock_guard lock(mutex_);
  untaken_bytes_ += bytes_left(*job);
  jobs_.push_back(std::move(job));
}

bool Board::has_jobs() const {
  const std::lock_guard lock(mutex_);
  return !jobs_.empty();
}

std::uint64_t Board::bytes_left(const SpreadJob& job) {
  return job.error_ ? 0 : job.untaken.bytes_left() + job.returned_bytes_;
}

void Board::stop(SpreadJob& job, const Error& why, Duration main_grace, Duration links_grace) {
  const std::lock_guard lock(mutex_);
  stop_locked(job, why, main_grace, links_grace);
  for (const auto& seat : seats_) seat->wake_();
}

void Board::stop_locked(SpreadJob& job, const Error& why, Duration main_grace, Duration links_grace) {
  untaken_bytes_ -= bytes_left(job);
  if (!job.error_) job.error_ = why;
  job.main_grace_ends_ = std::min(job.main_grace_ends_, deadline_after(Clock::now(), main_grace));
  job.links_grace_ends_ = std::min(job.links_grace_ends_, deadline_after(Clock::now(), links_grace));
}

void Board::wait_for_links(const SpreadJob& job) {
  std::unique_lock lock(mutex_);
  share_back_.wait(lock, [&] { return job.shares_on_links_ == 0; });
}

std::vector<Board::Ended> Board::take_ended() {
  std::vector<Ended> ended;
  const std::lock_guard lock(mutex_);
  std::erase_if(jobs_, [&](const std::shared_ptr<SpreadJob>& job) {
    if (job->shares_on_main_ + job->shares_on_links_ > 0 || bytes_left(*job) > 0) return false;
    ended.push_back({job->task, job->error_});
    return true;
  });
  return ended;
}

bool Board::is_able(const Seat& seat, const SpreadJob& job) {
  return seat.info_.up && std::ranges::find(job.refused_by_, seat.name) == job.refused_by_.end();
}

bool Board::any_link_is_able(const SpreadJob& job) const {
  return std::any_of(seats_.begin() + 1, seats_.end(), [&](const auto& seat) { return is_able(*seat, job); });
}

bool Board::is_meant_for(const Seat& seat, const SpreadJob& job) const {
  if (!is_able(seat, job) || (is_main(seat) && job.main_error_)) return is_main(seat) && !any_link_is_able(job);
  return job.gpu == nullptr || std::ranges::none_of(seats_, [&](const auto& other) {
           return is_able(*other, job) && !(is_main(*other) && job.main_error_) &&
                  other->place_.nearness(*job.gpu) > seat.place_.nearness(*job.gpu);
         });
}

std::shared_ptr<SpreadJob> Board::next_job(const Seat& seat) const {
  const std::lock_guard lock(mutex_);
  const auto found =
      std::ranges::find_if(jobs_, [&](const auto& job) { return bytes_left(*job) > 0 && is_meant_for(seat, *job); });
  return found != jobs_.end() ? *found : nullptr;
}

std::uint64_t Board::share_size(const Seat& seat, const SpreadJob& job, Clock::duration round_trip) const {
  const double rate = seat.rate();
  const auto in_flight = static_cast<double>(seat.in_flight_);
  const double window =
      rate > 0 ? std::max(rate * (2 * seconds_of(round_trip) + window_seconds), shares_in_window * least_share)
               : first_window;
  if (in_flight >= window) return 0;
  const double size = std::min<double>(window / shares_in_window, most_share);
  if (rate == 0) return static_cast<std::uint64_t>(size);

  auto all_bytes = static_cast<double>(untaken_bytes_);
  double all_rates = 0;
  for (const auto& each : seats_) {
    if (!is_meant_for(*each, job)) continue;
    all_bytes += static_cast<double>(each->in_flight_);
    all_rates += each->rate() > 0 ? each->rate() : rate;
  }
  const double fair =
      rate * (all_bytes / std::max(all_rates, rate) + (is_main(seat) ? handover_seconds : 0)) - in_flight;
  // An idle link leaves a short rest to the main connection, which never leaves it to another.
  const bool may_pass = seat.in_flight_ > 0 || (!is_main(seat) && is_meant_for(*seats_.front(), job));
  if (may_pass && fair < static_cast<double>(std::min(bytes_left(job), least_share))) return 0;
  return static_cast<std::uint64_t>(std::max<double>(std::min(fair, size), least_share));
}

std::optional<Share> Board::take(Seat& seat, const std::shared_ptr<SpreadJob>& job, Clock::duration round_trip) {
  const std::lock_guard lock(mutex_);
  const std::uint64_t before = bytes_left(*job);
  std::uint64_t room = before > 0 ? share_size(seat, *job, round_trip) : 0;
  if (room == 0) return std::nullopt;

  Share share{.job = job, .parts{}, .fences{}};
  while (room > 0 && !job->returned_.empty()) {
    Extent& rest = job->returned_.back();
    const std::uint64_t length = std::min(room, rest.bytes.size());
    share.parts.push_back({rest.offset, rest.bytes.first(length)});
    rest = {rest.offset + length, rest.bytes.subspan(length)};
    if (rest.bytes.empty()) job->returned_.pop_back();
    job->returned_bytes_ -= length;
    room -= length;
  }
  job->untaken.take(room, share.parts);
  share.bytes = before - bytes_left(*job);
  if (job->opcode == fabric::Opcode::write) share.fences = unfenced_;

  untaken_bytes_ -= share.bytes;
  ++(is_main(seat) ? job->shares_on_main_ : job->shares_on_links_);
  if (seat.in_flight_ == 0) seat.measured_until_ = Clock::now();
  seat.in_flight_ += share.bytes;
  return share;
}

void Board::refuse(const Seat& seat, SpreadJob& job) {
  const std::lock_guard lock(mutex_);
  job.refused_by_.push_back(seat.name);
  reconsider();
}

std::optional<std::pair<Error, Duration>> Board::stopped(const Seat& seat, const SpreadJob& job) const {
  const std::lock_guard lock(mutex_);
  if (!job.error_) return std::nullopt;
  const TimePoint end = is_main(seat) ? job.main_grace_ends_ : job.links_grace_ends_;
  return std::pair(*job.error_, std::chrono::floor<Duration>(end - std::min(end, Clock::now())));
}

void Board::note_share_back(Seat& seat, const Share& share) {
  SpreadJob& job = *share.job;
  seat.in_flight_ -= share.bytes;
  if (is_main(seat)) {
    --job.shares_on_main_;
  } else if (--job.shares_on_links_ == 0) {
    share_back_.notify_all();
    seats_.front()->wake_();
  }
}

void Board::succeed(Seat& seat, const Share& share) {
  const std::lock_guard lock(mutex_);
  const TimePoint now = Clock::now();
  seat.recent_seconds_ = seat.recent_seconds_ * decay + seconds_of(now - std::exchange(seat.measured_until_, now));
  seat.recent_bytes_ = seat.recent_bytes_ * decay + static_cast<double>(share.bytes);
  seat.info_.bytes += share.bytes;
  for (const std::uint64_t gone : share.fences) std::erase(unfenced_, gone);
  share.job->main_error_.reset();
  note_share_back(seat, share);
}

void Board::fail(Seat& seat, const Share& share, const Error& why) {
  const std::lock_guard lock(mutex_);
  SpreadJob& job = *share.job;
  note_share_back(seat, share);
  if (job.error_) return;
  job.returned_.insert(job.returned_.end(), share.parts.begin(), share.parts.end());
  job.returned_bytes_ += share.bytes;
  untaken_bytes_ += share.bytes;
  if (is_main(seat) && blames_link(why)) {
    if (!job.main_error_) job.main_error_ = why;
  } else if (is_main(seat)) {
    stop_locked(job, why);
  } else if (!blames_link(why)) {
    job.refused_by_.push_back(seat.name);
  }
  reconsider();
}

void Board::add_unfenced(std::uint64_t connection_id) {
  const std::lock_guard lock(mutex_);
  if (std::ranges::find(unfenced_, connection_id) == unfenced_.end()) unfenced_.push_back(connection_id);
}

std::vector<std::uint64_t> Board::unfenced() const {
  const std::lock_guard lock(mutex_);
  return unfenced_;
}

}  // namespace longarm::detail
