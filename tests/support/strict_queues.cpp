// The strict fabric's queues: what is checked when work is posted and polled.

#include <bit>

#include "support/strict_world.hpp"

namespace longarm::test::strict {

using fabric::Completion;
using fabric::Opcode;

Queue::Queue(Domain& owner, std::uint32_t size)
    : domain(owner), counted(owner, &Census::completion_queues), usable(size - std::min(size, 4U)) {}

Queue::~Queue() {
  const Lock lock(domain.world.mutex);
  require(users == 0, "a completion queue goes after its queue pairs and receive queues");
}

std::size_t Queue::poll(std::span<Completion> into) {
  armed = false;
  if (!ready) return 0;
  const Lock lock(domain.world.mutex);
  domain.world.attempt("poll");
  std::size_t count = 0;
  for (; count < into.size() && !entries.empty(); entries.pop_front()) {
    const Entry& entry = entries.front();
    reserved -= entry.reserved;
    if (entry.completion.kind == Completion::Kind::batch) entry.pair->slots_used -= entry.reserved;
    if (entry.completion.kind == Completion::Kind::received && entry.pair->shared == nullptr) {
      --entry.pair->receives_reserved;
    }
    if (entry.completion.kind == Completion::Kind::established) entry.pair->polled_established = true;
    if (entry.completion.kind == Completion::Kind::closed) entry.pair->polled_closed = true;
    into[count++] = entry.completion;
  }
  ready = !entries.empty();
  return count;
}

void Queue::service() {
  const Lock lock(domain.world.mutex);
  domain.world.attempt("service");
  armed = false;
  wakeup.clear();
}

bool Queue::arm() {
  const Lock lock(domain.world.mutex);
  domain.world.attempt("arm");
  armed = entries.empty();
  return entries.empty();
}

void Queue::reserve(std::uint32_t count) {
  reserved += count;
  require(reserved <= usable, "all that is posted fits its completion queue");
}

void Queue::push(const Entry& entry) {
  entries.push_back(entry);
  ready = true;
  if (armed.exchange(false)) wakeup.signal();
}

SharedQueue::SharedQueue(Queue& completions, std::uint32_t size)
    : queue(completions), counted(completions.domain, &Census::receive_queues), depth(size) {
  ++queue.users;
}

SharedQueue::~SharedQueue() {
  const Lock lock(queue.domain.world.mutex);
  require(users == 0, "a shared receive queue goes after its queue pairs");
  queue.reserved -= static_cast<std::uint32_t>(receives.size());
  --queue.users;
  receives.clear();
}

void SharedQueue::post(std::span<const fabric::Receive> more) {
  const Lock lock(queue.domain.world.mutex);
  queue.domain.world.attempt("post_shared", &queue.domain.card);
  require(receives.size() + more.size() <= depth, "receives fit their shared queue");
  for (const fabric::Receive& receive : more) {
    auto key = queue.domain.local(receive.local_key, receive.data, receive.length, &fabric::Rights::local_write);
    if (!key) continue;
    queue.reserve(1);
    receives.push_back({receive, std::move(key)});
  }
}

Pair::Pair(Domain& owner, const fabric::QueuePairConfig& wanted, std::shared_ptr<Link> connection, std::size_t end)
    : domain(owner),
      counted(owner, &Census::queue_pairs),
      config(wanted),
      queue(dynamic_cast<Queue&>(*wanted.completions)),
      shared(dynamic_cast<SharedQueue*>(wanted.shared_receives)),
      link(std::move(connection)),
      side(end) {
  const fabric::Capabilities& device = domain.capabilities();
  domain.responder_resources += config.responder_depth;
  require(&queue.domain == &domain, "a queue pair and its completion queue are of one device");
  require(shared == nullptr || &shared->queue == &queue, "a shared receive queue serves one completion queue");
  require(domain.census.queue_pairs <= device.max_qp, "there are at most max_qp queue pairs");
  require(config.send_slots <= device.max_qp_wr && config.receive_slots <= device.max_qp_wr,
          "a queue pair has at most max_qp_wr slots each way");
  require(std::has_single_bit(config.initiator_depth) && config.initiator_depth <= device.max_qp_init_rd_atom,
          "the initiator depth is a power of two, up to max_qp_init_rd_atom");
  require(std::has_single_bit(config.responder_depth) && config.responder_depth <= device.max_qp_rd_atom,
          "the responder depth is a power of two, up to max_qp_rd_atom");
  require(domain.responder_resources <= device.max_res_rd_atom, "responder depths add up to max_res_rd_atom at most");
  ++queue.users;
  if (shared != nullptr) ++shared->users;
  link->ends.at(side) = this;
  domain.world.pairs.insert(this);
  for (const fabric::Receive& receive : std::exchange(config.receives, {})) Pair::post_receive(receive);
}

Pair::~Pair() {
  const Lock lock(domain.world.mutex);
  for (const auto& [index, key] : domain.card.keys) {
    if (!require(key->bound_to != this, "a bound window goes before its queue pair")) key->bound_to = nullptr;
  }
  for (const Work& work : unsent) {
    require(work.request.opcode != Opcode::bind || work.window->destroyed,
            "a window that is being bound goes before its queue pair");
  }
  if (!closed) stop_work();
  for (Queue::Entry& entry : queue.entries) {
    if (entry.pair == this && entry.completion.kind == Completion::Kind::received && shared != nullptr) {
      entry = {{.kind = Completion::Kind::discarded, .receive_id = entry.completion.receive_id}, nullptr, 1};
    }
  }
  std::erase_if(queue.entries, [&](const Queue::Entry& entry) { return entry.pair == this; });
  queue.reserved -= slots_used + static_cast<std::uint32_t>(receives_reserved);
  --queue.users;
  if (shared != nullptr) --shared->users;
  domain.responder_resources -= config.responder_depth;
  domain.world.pairs.erase(this);
  link->ends.at(side) = nullptr;
  link->from.at(side).emplace_back();
  domain.world.wake(link);
}

void Pair::start(std::uint32_t depth, bool /*peer_autonomous*/) {
  const Lock lock(domain.world.mutex);
  domain.world.attempt("start");
  const Pair* peer = link->ends.at(1 - side);
  require(connected && read_depth == 0, "a queue pair is started once, when it is connected");
  require(depth > 0 && depth <= config.initiator_depth, "the read depth is within this end's initiator depth");
  require(peer == nullptr || depth <= peer->config.responder_depth, "the read depth is within what the peer serves");
  read_depth = depth;
}

bool Pair::admit(Work& work) {
  const fabric::WorkRequest& request = work.request;
  if (request.opcode == Opcode::bind || request.opcode == Opcode::invalidate) {
    if (!require(request.window != nullptr, "a bind or an invalidate names its window")) return false;
    work.window = key_of(*request.window);
    if (!require(work.window->domain == &domain && work.window->value >> 8U == request.remote_key >> 8U,
                 "a window is used on its own device, with its own key")) {
      return false;
    }
    if (request.opcode == Opcode::invalidate) return true;
    if (!require(request.parent != nullptr, "a bind names its parent")) return false;
    work.key = key_of(*request.parent);
    const fabric::Rights& rights = work.key->rights;
    return require(work.key->domain == &domain && rights.bind &&
                       work.key->covers(reinterpret_cast<std::uintptr_t>(request.local), request.length),
                   "a window lies in a parent of its device that allows binding") &&
           require(!request.window_writable || rights.local_write || rights.read_sink || rights.remote_write,
                   "a writable window has a writable parent");
  }

  if (request.opcode == Opcode::send) {
    ++unanswered;
  } else {
    ++domain.world.transfers;
  }
  if (!require(request.length <= domain.capabilities().max_msg_sz, "a request is at most max_msg_sz long") ||
      !require(request.length > 0 || request.opcode == Opcode::send, "a read or write is never empty")) {
    return false;
  }
  if (request.copied) {
    work.copy.assign(request.local, request.local + request.length);
    return require(request.opcode != Opcode::read && request.length <= domain.capabilities().max_inline,
                   "only a write or send of at most max_inline bytes is copied");
  }
  work.key = domain.local(request.local_key, request.local, request.length,
                          request.opcode == Opcode::read ? &fabric::Rights::read_sink : nullptr);
  return work.key != nullptr;
}

void Pair::post(std::span<const fabric::WorkRequest> requests, bool confirm_writes) noexcept {
  World& world = domain.world;
  const Lock lock(world.mutex);
  const auto slots = static_cast<std::uint32_t>(requests.size()) + fabric::batch_overhead;
  slots_used += slots;
  queue.reserve(slots);
  if (!require(read_depth > 0, "a queue pair is started before it is posted to") ||
      !require(!requests.empty(), "a batch is never empty") ||
      !require(slots_used <= config.send_slots, "batches fit the send slots") || world.fails("post")) {
    link->sever("cannot post: injected failure or a breach");
  }
  if (closed) return;

  const auto lateness = world.random() % 8 == 0 ? 500us : 0us;
  batches.push_back(std::make_shared<Batch>(Batch{requests.size(), slots, confirm_writes, Clock::now() + lateness}));
  for (const fabric::WorkRequest& request : requests) {
    Work work;
    work.request = request;
    work.batch = batches.back();
    if (!admit(work)) return link->sever("a bad work request");
    unsent.push_back(std::move(work));
  }
  world.wake(link);
}

void Pair::post_receive(const fabric::Receive& receive) noexcept {
  const Lock lock(domain.world.mutex);
  auto key = domain.local(receive.local_key, receive.data, receive.length, &fabric::Rights::local_write);
  if (!key || !require(shared == nullptr, "a queue pair with a shared receive queue has no receives of its own") ||
      !require(receives_reserved < config.receive_slots, "receives fit the receive slots") ||
      (connected && domain.world.fails("post_receive"))) {
    link->sever("cannot post a receive: injected failure or a breach");
  }
  if (closed) return;
  ++receives_reserved;
  queue.reserve(1);
  receives.push_back({receive, std::move(key)});
}

ConstBytes Pair::peer_data() const {
  require(polled_established || polled_closed, "the peer's data is read after `established` or `closed`");
  return private_data;
}

const fabric::CloseReason& Pair::close_reason() const {
  require(polled_closed, "the close_reason is read after `closed`");
  return why_closed;
}

void Pair::close(fabric::CloseReason::Cause cause, const std::string& detail) {
  if (std::exchange(closed, true)) return;
  stop_work();
  why_closed = {cause, detail};
  queue.push({{.kind = Completion::Kind::closed, .owner = config.owner}, this});
}

void Pair::stop_work() {
  unsent.clear();
  reads.clear();
  batches.clear();
  receives.clear();
  // A message may be half-way in: at the accepting end at any time, and at the other while an answer is due.
  if (shared == nullptr || shared->receives.empty() || (side == 0 && unanswered <= 0)) return;
  shared->receives.pop_front();
  --queue.reserved;
}

}  // namespace longarm::test::strict
