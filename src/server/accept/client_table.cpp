#include "server/accept/client_table.hpp"

#include "base/random.hpp"

namespace longarm::detail {

Roster::Seat::~Seat() {
  const std::lock_guard lock(roster_.mutex_);
  roster_.forget_heir(predecessor_, id_);
  if (roster_.entries_.erase(id_) != 0) --roster_.loads_[thread_];
}

bool Roster::Seat::take_up() const {
  const std::lock_guard lock(roster_.mutex_);
  roster_.forget_heir(predecessor_, id_);
  return roster_.entries_.contains(id_);
}

void Roster::Seat::show_credits(unsigned credits) const {
  const std::lock_guard lock(roster_.mutex_);
  if (const auto found = roster_.entries_.find(id_); found != roster_.entries_.end())
    found->second.info.credits = credits;
}

void Roster::open(const Budget& budget) {
  const std::lock_guard lock(mutex_);
  loads_.assign(budget.threads, 0);
  max_clients_ = budget.max_clients;
}

std::unique_ptr<Roster::Seat> Roster::seat(std::uint64_t predecessor, ConnectionInfo info) {
  const std::uint64_t id = random_id();
  const std::lock_guard lock(mutex_);
  const auto heir = heirs_.find(predecessor);
  const auto earlier = entries_.find(heir != heirs_.end() ? heir->second : predecessor);
  unsigned thread = 0;
  if (earlier != entries_.end()) {
    thread = earlier->second.thread;
    entries_.erase(earlier);
  } else {
    if (entries_.size() == max_clients_) return nullptr;
    thread = static_cast<unsigned>(std::min_element(loads_.begin(), loads_.end()) - loads_.begin());
    ++loads_[thread];
  }
  if (predecessor != 0) heirs_[predecessor] = id;
  entries_.emplace(id, Entry{thread, std::move(info)});
  return std::make_unique<Seat>(*this, id, thread, predecessor);
}

void Roster::forget_heir(std::uint64_t predecessor, std::uint64_t id) {
  if (const auto heir = heirs_.find(predecessor); heir != heirs_.end() && heir->second == id) heirs_.erase(heir);
}

void Roster::describe(ServerStatus& status) const {
  {
    const std::lock_guard lock(mutex_);
    status.threads = static_cast<unsigned>(loads_.size());
    status.max_clients = max_clients_;
    for (const auto& [id, entry] : entries_) status.clients.push_back(entry.info);
  }
  std::sort(status.clients.begin(), status.clients.end(),
            [](const auto& left, const auto& right) { return left.peer < right.peer; });
}

}  // namespace longarm::detail
