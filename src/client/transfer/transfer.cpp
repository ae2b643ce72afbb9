#include "client/transfer/transfer.hpp"

#include "base/text.hpp"
#include "client/connect/peer.hpp"

namespace longarm::detail {
namespace {

void advance(Piece& piece, std::uint64_t length) {
  piece.offset += length;
  piece.local += length;
  piece.length -= length;
}

}  // namespace

Transfer& Transfer::enqueue() {
  if (next == last) {
    end();
  } else {
    peer->transfers().add(*this);
    peer->started(*this);
  }
  return *this;
}

std::string Transfer::activity() const {
  return fmt::format("{} region {}", opcode == fabric::Opcode::read ? "reading" : "writing", quote(region->info.name));
}

bool Transfer::withdraw() {
  if (last_batch == 0 || last_batch <= peer->channel().batches_done()) return true;
  peer->transfers().stop_posting(*this);
  return false;
}

void TransferQueue::pump(link::Channel& channel, DeviceQueues& queues) {
  while (!waiting_.empty()) {
    auto& transfer = static_cast<Transfer&>(waiting_.front());
    if (!transfer.region->ready) {
      if (!transfer.region->failure) return;  // It is being opened again.
      transfer.fail(*transfer.region->failure);
      continue;
    }
    try {
      if (!post(transfer, channel, queues)) return;
      flying_.push_back(transfer);
    } catch (const Error& error) {
      transfer.give_up(error);
    }
  }
}

bool TransferQueue::post(Transfer& transfer, link::Channel& channel, DeviceQueues& queues) {
  while (transfer.next != transfer.last) {
    const std::span<fabric::Request> room = channel.payload_room();
    if (room.empty()) return false;
    if (channel.limits().needs_keys && transfer.next->lease == nullptr) {
      if (!post_plain(transfer, channel, queues, room.front())) return false;
    } else {
      post_direct(transfer, channel, room);
    }
  }
  return true;
}

// Posts a run of small pieces that lie under the same two keys, or else as much of one piece as a request takes.
void TransferQueue::post_direct(Transfer& transfer, link::Channel& channel, std::span<fabric::Request> room) {
  const link::RequestLimits& limits = channel.limits();
  Piece* piece = transfer.next;
  const OpenRegion::Stretch remote = transfer.region->stretch_at(piece->offset);
  const std::byte* local_begin = nullptr;
  const auto* local_end = reinterpret_cast<const std::byte*>(INTPTR_MAX);
  std::uint32_t local_key = 0;
  if (limits.needs_keys) {
    const memory::Keys::Piece& registered = piece->lease->registration_at(piece->local, channel.lane().domain());
    local_begin = registered.begin;
    local_end = registered.end;
    local_key = registered.local_key;
  }
  const fabric::Opcode opcode = transfer.opcode;
  const bool writing = opcode == fabric::Opcode::write;
  const std::uint64_t inline_up_to = writing ? limits.longest_copied : 0;
  const std::uint64_t address = transfer.region->address;

  fabric::Request* request = room.data();
  std::uint64_t bytes = 0;
  const auto add = [&](const Piece part) {
    request->opcode = opcode;
    request->copied = part.length <= inline_up_to;
    request->length = static_cast<std::uint32_t>(part.length);
    request->local = part.local;
    request->local_key = local_key;
    request->remote_key = remote.key;
    request->remote_address = address + part.offset;
    ++request;
    bytes += part.length;
  };
  const std::uint64_t small = std::min<std::uint64_t>(limits.longest, 16_KiB);
  for (const Piece* const stop = piece + std::min<std::size_t>(transfer.last - piece, room.size()); piece != stop;
       ++piece) {
    if (piece->length > small || piece->local < local_begin || piece->local + piece->length > local_end ||
        piece->offset < remote.begin || piece->offset + piece->length > remote.end) {
      break;
    }
    add(*piece);
  }
  if (request == room.data()) {
    Piece part = *piece;
    part.length = std::min({part.length, std::uint64_t{limits.longest}, remote.end - part.offset,
                            static_cast<std::uint64_t>(local_end - part.local)});
    add(part);
    advance(*piece, part.length);
    if (piece->length == 0) ++piece;
  }
  transfer.next = piece;
  transfer.last_batch = channel.add(request - room.data(), bytes, writing);
}

bool TransferQueue::post_plain(Transfer& transfer, link::Channel& channel, DeviceQueues& queues,
                               fabric::Request& request) {
  const link::RequestLimits& limits = channel.limits();
  Piece& piece = *transfer.next;
  const OpenRegion::Stretch remote = transfer.region->stretch_at(piece.offset);
  const bool writing = transfer.opcode == fabric::Opcode::write;
  std::uint64_t length = std::min({piece.length, std::uint64_t{limits.longest}, remote.end - piece.offset});
  request = {.opcode = transfer.opcode,
             .copied = writing && length <= limits.longest_copied,
             .local = piece.local,
             .remote_key = remote.key,
             .remote_address = transfer.region->address + piece.offset};

  bool block_full = false;
  if (!request.copied) {
    StagingBlock* const block = block_for(transfer, channel, queues);
    if (block == nullptr) return false;
    request.local = block->bytes.data() + block->used;
    const memory::Keys::Piece& registered = block->keys->at(request.local);
    length = std::min<std::uint64_t>(
        {length, block->bytes.size() - block->used, std::uint64_t(registered.end - request.local)});
    request.local_key = registered.local_key;
    if (writing) {
      std::memcpy(request.local, piece.local, length);
    } else {
      block->deliveries.push_back({piece.local, request.local, length});
    }
    block->used += length;
    block_full = block->used == block->bytes.size();
  }
  request.length = static_cast<std::uint32_t>(length);
  advance(piece, length);
  if (piece.length == 0) ++transfer.next;
  transfer.last_batch = channel.add(1, length, writing);
  if (block_full) channel.flush();  // The device works on this block while the next is copied.
  return true;
}

StagingBlock* TransferQueue::block_for(const Transfer& transfer, link::Channel& channel, DeviceQueues& queues) {
  if (!staged_.empty() && staged_.back().batch == channel.open_batch()) return &staged_.back();

  const bool large =
      transfer.next + 1 != transfer.last || transfer.next->length > queues.small_staging.shape().block_size;
  StagingPool& pool = large ? queues.large_staging : queues.small_staging;
  std::size_t& held = blocks_held_[large ? 1 : 0];
  // In case it stalls, a connection takes at most half of what the others have left. Its own batches wake it.
  if (held > 0 && held >= pool.blocks_left()) return nullptr;
  StagingBlock* const block = pool.take();
  if (block == nullptr) {
    channel.wait_for(large ? link::Resource::large_staging : link::Resource::small_staging);
    return nullptr;
  }
  ++held;
  block->batch = channel.open_batch();
  staged_.push_back(*block);
  return block;
}

void TransferQueue::free_block(DeviceQueues& queues) {
  StagingBlock& block = staged_.front();
  const bool large = block.pool == &queues.large_staging;
  --blocks_held_[large ? 1 : 0];
  block.pool->give_back(block);
  queues.lane.released(large ? link::Resource::large_staging : link::Resource::small_staging);
}

void TransferQueue::deliver_staged(std::uint64_t batches_done, DeviceQueues& queues) {
  while (!staged_.empty() && staged_.front().batch <= batches_done) {
    for (const auto& [to, from, length] : staged_.front().deliveries) std::memcpy(to, from, length);
    free_block(queues);
  }
}

void TransferQueue::finish_through(std::uint64_t batches_done, DeviceQueues& queues) {
  if (!staged_.empty()) deliver_staged(batches_done, queues);
  while (!flying_.empty() && static_cast<Transfer&>(flying_.front()).last_batch <= batches_done) flying_.front().end();
}

void TransferQueue::drop_staged(DeviceQueues& queues) {
  while (!staged_.empty()) free_block(queues);
}

}  // namespace longarm::detail
