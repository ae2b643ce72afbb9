// The strict fabric's data path: what the device does with posted work.

#include <cstring>

#include "support/checks.hpp"
#include "support/strict_world.hpp"

namespace longarm::test::strict {
namespace {

constexpr auto late = 2ms;

bool is_open(const Pair* pair) { return pair != nullptr && !pair->closed; }

/// The memory that a peer of `responder` may reach with this key, or null.
std::byte* reach(const Pair& responder, std::uint32_t key, std::uint64_t address, std::uint64_t length,
                 bool fabric::Rights::*right) {
  const auto found = responder.domain.card.keys.find(key >> 8U);
  if (found == responder.domain.card.keys.end()) return nullptr;
  const Key& entry = *found->second;
  const bool allowed = entry.domain == &responder.domain && entry.value == key && entry.rights.*right &&
                       (!entry.window || entry.bound_to == &responder) && entry.covers(address, length);
  return allowed ? reinterpret_cast<std::byte*>(address) : nullptr;
}

bool change_window(Pair& pair, const Work& work) {
  Key& window = *work.window;
  const fabric::WorkRequest& request = work.request;
  if (window.destroyed) return false;
  if (request.opcode == fabric::Opcode::invalidate) {
    if (!require(window.bound_to == &pair && window.value == request.remote_key,
                 "a window is invalidated once, where it is bound and by its key")) {
      return false;
    }
    window.bound_to = nullptr;
    window.parent.reset();
    return true;
  }
  if (!require(window.bound_to == nullptr, "only an unbound window is bound")) return false;
  window.value = request.remote_key;
  window.memory = {request.local, request.length};
  window.rights = {.remote_read = !request.window_writable, .remote_write = request.window_writable};
  window.bound_to = &pair;
  window.parent = work.key;
  return true;
}

/// Puts a write or a send on the wire.
void emit(Pair& pair, Work& work, TimePoint now) {
  const fabric::WorkRequest& request = work.request;
  const bool writes = request.opcode == fabric::Opcode::write;
  Packet packet{writes ? Packet::Kind::write : Packet::Kind::send, request.remote_key, request.remote_address,
                std::move(work.copy)};
  if (!request.copied) packet.data = on_host({request.local, request.length});
  const bool lingers =
      writes && pair.domain.card.model.posts_gpu_writes && is_on_gpu(reinterpret_cast<void*>(request.remote_address));
  if (writes ? work.batch->confirmed && !lingers : pair.domain.card.model.acknowledges_sends) {
    packet.acknowledges = work.batch;
  } else {
    --work.batch->unfinished;
    if (writes) packet.due = now + (lingers ? 100 * late : late);
  }
  pair.link->from.at(pair.side).push_back(std::move(packet));
}

bool transmit(Pair& pair, TimePoint now) {
  bool moved = false;
  for (; !pair.unsent.empty(); moved = true) {
    const fabric::Opcode opcode = pair.unsent.front().request.opcode;
    if (opcode == fabric::Opcode::read && pair.reads.size() >= pair.read_depth) break;
    // A key stays live for as long as a device may leave it so: until all earlier READs are done.
    if (opcode == fabric::Opcode::invalidate && !pair.reads.empty()) break;
    Work work = std::move(pair.unsent.front());
    pair.unsent.pop_front();
    if (opcode == fabric::Opcode::read) {
      pair.link->from.at(pair.side).push_back({Packet::Kind::read});
      pair.reads.push_back(std::move(work));
    } else if (!work.window) {
      emit(pair, work, now);
    } else if (change_window(pair, work)) {
      --work.batch->unfinished;
    } else {
      pair.link->sever("a window could not be bound or invalidated");
    }
  }
  return moved;
}

bool receive(Pair& pair, const Packet& packet) {
  auto& posted = pair.shared != nullptr ? pair.shared->receives : pair.receives;
  if (!require(!posted.empty(), "a receive is posted for every send") ||
      !require(packet.data.size() <= posted.front().receive.length, "a send fits its receive")) {
    return false;
  }
  const fabric::Receive room = posted.front().receive;
  posted.pop_front();
  --pair.unanswered;
  std::copy(packet.data.begin(), packet.data.end(), room.data);
  const auto length = static_cast<std::uint32_t>(packet.data.size());
  pair.queue.push({{fabric::Completion::Kind::received, room.id, length, pair.config.owner}, &pair, 1});
  return true;
}

void arrive(Link& link, std::size_t side, const Packet& packet, TimePoint now) {
  Pair* sender = link.ends.at(side);
  Pair& receiver = *link.ends.at(1 - side);
  switch (packet.kind) {
    case Packet::Kind::disconnect:
      return receiver.close(fabric::CloseReason::Cause::left, "the peer disconnected");
    case Packet::Kind::read:
      if (is_open(sender)) {
        std::find_if(sender->reads.begin(), sender->reads.end(), [](const Work& read) {
          return read.due == never;
        })->due = now;
      }
      return;
    case Packet::Kind::write: {
      std::byte* target =
          reach(receiver, packet.key, packet.address, packet.data.size(), &fabric::Rights::remote_write);
      if (target == nullptr) return link.sever("remote access error");
      copy_bytes({target, packet.data.size()}, packet.data);
      break;
    }
    case Packet::Kind::send:
      if (!receive(receiver, packet)) return link.sever("the receiver was not ready");
      if (is_open(sender) && !sender->reads.empty() && sender->reads.front().due <= now) {
        sender->reads.front().due = now + late;  // The send overtakes it.
      }
  }
  if (packet.acknowledges) --packet.acknowledges->unfinished;
}

bool deliver(Link& link, std::size_t side, TimePoint now) {
  auto& wire = link.from.at(side);
  const auto last_due = std::find_if(wire.rbegin(), wire.rend(), [&](const Packet& sent) { return sent.due <= now; });
  const auto count = wire.rend() - last_due;
  for (auto left = count; left > 0 && !wire.empty(); --left) {
    const Packet packet = std::move(wire.front());
    wire.pop_front();
    if (is_open(link.ends.at(1 - side))) arrive(link, side, packet, now);
  }
  return count > 0;
}

/// The bytes of all the READs that are due are fetched in any order, and land in the order of their READs.
bool answer_reads(Pair& pair, TimePoint now) {
  struct Answer {
    Work work;
    std::vector<std::byte> bytes;
  };
  const Pair* responder = pair.link->ends.at(1 - pair.side);
  World& world = pair.domain.world;
  std::deque<Answer> answers;
  std::vector<std::pair<Bytes, const std::byte*>> pieces;
  bool refused = false;
  while (!refused && is_open(responder) && !pair.reads.empty() && pair.reads.front().due <= now) {
    const fabric::WorkRequest& request = pair.reads.front().request;
    const std::byte* source =
        reach(*responder, request.remote_key, request.remote_address, request.length, &fabric::Rights::remote_read);
    refused = source == nullptr;
    if (refused) break;
    const std::size_t length = request.length;
    Answer& answer = answers.emplace_back(Answer{std::move(pair.reads.front()), std::vector<std::byte>(length)});
    pair.reads.pop_front();
    std::array<std::size_t, 4> cuts{0, world.random() % (length + 1), world.random() % (length + 1), length};
    std::ranges::sort(cuts);
    for (std::size_t i = 1; i < cuts.size(); ++i) {
      pieces.emplace_back(Bytes(answer.bytes).subspan(cuts[i - 1], cuts[i] - cuts[i - 1]), source + cuts[i - 1]);
    }
  }
  std::ranges::shuffle(pieces, world.random);
  for (const auto& [into, source] : pieces) {
    if (world.during_reads) world.during_reads();
    if (!into.empty()) copy_bytes(into, {source, into.size()});
  }
  for (const auto& [work, bytes] : answers) {
    copy_bytes({work.request.local, bytes.size()}, bytes);
    --work.batch->unfinished;
  }
  if (refused) pair.link->sever("remote access error");
  return refused || !answers.empty();
}

/// Reports finished batches, and returns when the queue pair next has something to do by itself.
TimePoint complete(Pair& pair, TimePoint now) {
  TimePoint next = never;
  for (; !pair.batches.empty() && pair.batches.front()->unfinished == 0; pair.batches.pop_front()) {
    const Batch& batch = *pair.batches.front();
    if (batch.due > now) {
      next = batch.due;
      break;
    }
    pair.queue.push({{.kind = fabric::Completion::Kind::batch, .owner = pair.config.owner}, &pair, batch.slots});
  }
  if (!pair.link->held && !pair.reads.empty() && pair.reads.front().due > now) {
    next = std::min(next, pair.reads.front().due);
  }
  return next;
}

}  // namespace

TimePoint Link::step(TimePoint now) {
  for (bool moved = true; moved;) {
    moved = false;
    for (const std::size_t side : {0U, 1U}) {
      Pair* pair = ends.at(side);
      if (is_open(pair)) moved |= transmit(*pair, now);
      if (!held) moved |= deliver(*this, side, now);
      if (!held && is_open(pair)) moved |= answer_reads(*pair, now);
    }
  }
  TimePoint next = never;
  for (const std::size_t side : {0U, 1U}) {
    if (is_open(ends.at(side))) next = std::min(next, complete(*ends.at(side), now));
    if (!held && !from.at(side).empty()) next = std::min(next, from.at(side).front().due);
  }
  return next;
}

void Link::sever(const std::string& why) {
  using Cause = fabric::CloseReason::Cause;
  for (Pair* pair : ends) {
    if (pair != nullptr) pair->close(pair->connected ? Cause::broken : Cause::unreachable, why);
  }
  for (auto& wire : from) wire.clear();
}

}  // namespace longarm::test::strict
