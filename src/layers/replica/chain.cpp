#include "replica/chain.hpp"

#include "base/log.hpp"

namespace longarm::replica {
namespace {

/// How many elders a copier tries in a row, and how far beyond its parent it looks for a faster one.
constexpr std::size_t reach = 3;
/// After this long without a byte, a copier leaves the chain and reads from the replicas.
constexpr Duration chain_patience = 10s;
/// A copier waits for an elder that has up to this much less than itself.
constexpr std::uint64_t head_start = 4_MiB;

}  // namespace

double CopyChain::Mark::rate_until(const Mark& later) const {
  return static_cast<double>(later.copied - copied) / std::chrono::duration<double>(later.time - time + 1us).count();
}

CopyChain::CopyChain(const Client& client, const std::string& service, std::uint64_t own_id,
                     const std::vector<CopyPart>& parts)
    : client_(client), service_(client, "@" + service), own_id_(own_id), parts_(parts) {
  list_now();
}

void CopyChain::take_list() {
  if (!listing_ || !listing_->done()) return;
  if (Result<std::vector<ServiceInfo>> listed = std::exchange(listing_, {})->result()) copiers_ = listed.value();
}

void CopyChain::list_now() {
  listing_.emplace(service_.async_servers(0ms)).wait_for(2s);
  take_list();
}

std::shared_ptr<RelayLink> CopyChain::choose(std::uint64_t copied) {
  const auto chosen = [&] { return trial_ ? trial_->link : parent_; };
  const bool over = Clock::now() - stint_start_.time >= (trial_ ? trial_->length : stint_length_);
  if (!std::exchange(reviewed_, true) || over || (chosen() && chosen()->failed())) review(copied);
  return chosen();
}

void CopyChain::review(std::uint64_t copied) {
  const Mark now{.copied = copied};
  if (copied > stint_start_.copied || !parent_) last_progress_ = now.time;
  take_list();
  if (trial_) end_trial(now);

  if (parent_ && parent_->failed()) {
    passed_over_.insert(std::exchange(parent_, nullptr)->server_id());
    list_now();  // If the parent has finished and left, so have those before it.
  }
  if (now.time - last_progress_ > chain_patience) {
    log(LogLevel::info, "the copiers ahead are getting nowhere; reading from the source");
    for (const ServiceInfo& copier : copiers_) passed_over_.insert(copier.server_id);
    parent_.reset();
  }
  follow_nearest_elder(copied);

  begin_trial(now);
  stint_start_ = {.copied = copied};
  // The first stints are short, since those who joined at the same moment may not all be listed yet.
  if (!listing_) listing_ = service_.async_servers(0ms);
  stint_length_ = std::min<Duration>(stint_length_ * 2, 1s);
}

std::vector<ServiceInfo> CopyChain::elders() const {
  const std::vector<ServiceInfo>& all = copiers_;
  const auto self = std::find_if(all.begin(), all.end(), [&](auto& copier) { return copier.server_id == own_id_; });
  if (self == all.end() && own_id_ != 0) return {};
  std::vector<ServiceInfo> elders(std::make_reverse_iterator(self), all.rend());
  std::erase_if(elders, [&](const ServiceInfo& elder) { return passed_over_.contains(elder.server_id); });
  return elders;
}

std::shared_ptr<RelayLink> CopyChain::link_to(const ServiceInfo& elder, Duration patience) const {
  return std::make_shared<RelayLink>(client_, elder, patience, parts_);
}

void CopyChain::follow_nearest_elder(std::uint64_t copied) {
  const auto is_parent = [&](const ServiceInfo& elder) { return parent_ && parent_->server_id() == elder.server_id; };
  std::vector<ServiceInfo> nearer = elders();
  nearer.erase(std::find_if(nearer.begin(), nearer.end(), is_parent), nearer.end());

  // One that is slow to answer doesn't hold up the attempt on the next, so silent ones cost one patience together.
  std::vector<std::shared_ptr<RelayLink>> links;
  const auto link_next = [&] {
    if (links.size() == std::min(reach, nearer.size())) return false;
    links.push_back(link_to(nearer[links.size()], relay_patience));
    return true;
  };
  for (std::size_t index = 0; index < nearer.size(); ++index) {
    if (index < links.size() || link_next()) {
      // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): link_next() may move the vector.
      const std::shared_ptr<RelayLink> link = links[index];
      while (!link->answers_within(250ms) && link_next()) {
      }
      if (link->establish() && link->offered() >= copied - std::min(copied, head_start)) {
        parent_ = link;
        last_trial_ = {.copied = copied};
        return;
      }
    }
    passed_over_.insert(nearer[index].server_id);
  }
}

void CopyChain::begin_trial(const Mark& now) {
  // While nothing arrives at all, someone ahead is about to pass over a dead elder.
  if (!parent_ || now.copied == stint_start_.copied || now.time - last_trial_.time < trial_interval_) return;
  Trial trial;
  trial.rate_to_beat = std::max(last_trial_.rate_until(now), stint_start_.rate_until(now));
  last_trial_ = now;

  const std::vector<ServiceInfo> ahead = elders();
  const std::size_t distance = 1 + trials_++ % reach;
  for (std::size_t index = 0; index < std::min(distance, ahead.size()); ++index) {
    trial.between.push_back(ahead[index].server_id);
  }
  if (distance < ahead.size()) {
    trial.link = link_to(ahead[distance], 250ms);  // The copy stands still meanwhile, and the elder may just have left.
    if (!trial.link->establish()) return;
  }

  // A trial needs several pieces for a fair measure, and pays only at a place that is well ahead.
  trial.length = trial.rate_to_beat < 8_MiB ? 1s : 300ms;
  const double worthwhile = 5 * trial.rate_to_beat * std::chrono::duration<double>(trial.length).count();
  const std::uint64_t offered = trial.link ? trial.link->offered() : parts_.back().start + parts_.back().source.size;
  if (static_cast<double>(offered) < static_cast<double>(now.copied + 1_MiB) + worthwhile) return;
  trial_ = std::move(trial);
}

void CopyChain::end_trial(const Mark& now) {
  Trial trial = *std::exchange(trial_, std::nullopt);
  last_trial_ = now;
  const bool usable = !trial.link || !trial.link->failed();
  if (usable && stint_start_.rate_until(now) > 2 * trial.rate_to_beat) {
    log(LogLevel::info, "passing over a slow copier");
    passed_over_.insert(trial.between.begin(), trial.between.end());
    parent_ = std::move(trial.link);
    trials_ = 0;
  } else {
    trial_interval_ = std::min<Duration>(trial_interval_ * 4, 1min);  // A trial takes from the chain's bandwidth.
  }
}

}  // namespace longarm::replica
