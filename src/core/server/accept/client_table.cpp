#include "server/accept/client_table.hpp"

#include "base/random.hpp"

namespace longarm::detail {

ClientTable::Slot::~Slot() {
  const std::lock_guard lock(clients_.mutex_);
  clients_.forget_successor(predecessor_, id_);
  if (clients_.entries_.erase(id_) != 0) --clients_.loads_[thread_];
}

bool ClientTable::Slot::take_up() const {
  const std::lock_guard lock(clients_.mutex_);
  clients_.forget_successor(predecessor_, id_);
  return clients_.entries_.contains(id_);
}

void ClientTable::Slot::show(const std::function<void(ConnectionInfo&)>& change) const {
  const std::lock_guard lock(clients_.mutex_);
  if (const auto found = clients_.entries_.find(id_); found != clients_.entries_.end()) change(found->second.info);
}

void ClientTable::open(const Budget& budget) {
  const std::lock_guard lock(mutex_);
  loads_.assign(budget.threads, 0);
  max_clients_ = budget.max_clients;
}

std::unique_ptr<ClientTable::Slot> ClientTable::slot(std::uint64_t predecessor, ConnectionInfo info, bool extra) {
  const std::uint64_t id = random_id();
  const std::lock_guard lock(mutex_);
  const auto successor = successors_.find(predecessor);
  const auto earlier = entries_.find(successor != successors_.end() ? successor->second : predecessor);
  unsigned thread = 0;
  if (earlier != entries_.end()) {
    thread = earlier->second.thread;
    entries_.erase(earlier);
  } else {
    if (entries_.size() >= (extra ? max_clients_ / 2 : max_clients_)) return nullptr;
    thread = static_cast<unsigned>(std::min_element(loads_.begin(), loads_.end()) - loads_.begin());
    ++loads_[thread];
  }
  if (predecessor != 0) successors_[predecessor] = id;
  entries_.emplace(id, Entry{thread, std::move(info)});
  return std::make_unique<Slot>(*this, id, thread, predecessor);
}

void ClientTable::forget_successor(std::uint64_t predecessor, std::uint64_t id) {
  if (const auto successor = successors_.find(predecessor); successor != successors_.end() && successor->second == id)
    successors_.erase(successor);
}

void ClientTable::describe(ServerStatus& status) const {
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
