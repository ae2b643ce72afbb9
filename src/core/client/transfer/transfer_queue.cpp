#include "client/transfer/transfer_queue.hpp"

#include <cstring>

#include "base/error.hpp"

namespace longarm::detail {
namespace {

/// Takes what has been posted off the transfer's next piece.
void advance(Transfer& transfer, std::uint64_t length) {
  ContiguousRun& piece = *transfer.next;
  piece.offset += length;
  piece.local += length;
  piece.length -= length;
  if (piece.length == 0) ++transfer.next;
}

}  // namespace

void TransferQueue::stop_posting(Transfer& transfer) {
  const IntrusiveList<Transfer>& waiting = transfer.small ? small_ : bulk_;
  if (!waiting.empty() && &waiting.front() == &transfer) flying_.push_back(transfer);
}

void TransferQueue::pump(queues::Channel& channel, DeviceQueues& queues) {
  // A stream of small transfers could take every slot, so the others go first when they have nothing on the wire.
  const bool bulk_first = last_bulk_batch_ <= channel.batches_done() && small_went_first_;
  small_went_first_ = !bulk_first && !small_.empty();
  post_from(bulk_first ? bulk_ : small_, channel, queues);
  post_from(bulk_first ? small_ : bulk_, channel, queues);
}

void TransferQueue::post_from(IntrusiveList<Transfer>& waiting, queues::Channel& channel, DeviceQueues& queues) {
  while (!waiting.empty()) {
    Transfer& transfer = waiting.front();
    if (!transfer.region->ready) {
      if (!transfer.region->failure) return;  // It is being opened again.
      transfer.give_up(*transfer.region->failure);
      continue;
    }
    try {
      const bool whole = post(transfer, channel, queues);
      if (!transfer.small) last_bulk_batch_ = std::max(last_bulk_batch_, transfer.last_batch);
      if (!whole) return;
      flying_.push_back(transfer);
    } catch (const Error& error) {
      transfer.give_up(error);
    }
  }
}

bool TransferQueue::post(Transfer& transfer, queues::Channel& channel, DeviceQueues& queues) {
  while (transfer.next != transfer.last || transfer.refill()) {
    const std::span<fabric::WorkRequest> room = transfer.small ? channel.room() : channel.payload_room();
    if (room.empty()) return false;
    if (!channel.limits().needs_keys && is_on_gpu(transfer.next->local)) [[unlikely]] {
      fail(Errc::connection_lost, "the connection has gone over to tcp since the transfer was planned for a card");
    }
    if (transfer.flushes && channel.limits().needs_keys) transfer.unflushed = transfer.next->offset;
    if (channel.limits().needs_keys && transfer.next->lease == nullptr) {
      if (!post_staged(transfer, channel, queues, room.front())) return false;
    } else {
      post_direct(transfer, channel, room);
    }
  }
  return !transfer.unflushed || post_flush(transfer, channel, queues);
}

// A READ can't pass the card's earlier writes to the same memory. It needs a byte, since an empty one touches none.
bool TransferQueue::post_flush(Transfer& transfer, queues::Channel& channel, DeviceQueues& queues) {
  const std::span<fabric::WorkRequest> room = channel.room();
  StagingBlock* const block = room.empty() ? nullptr : block_for(false, channel, queues);
  if (block == nullptr) return false;
  std::byte* const sink = block->bytes.data() + block->used++;
  room.front() = queues::first_request(fabric::Opcode::read, queues::local_range(sink, 1, &block->keys->at(sink)),
                                       transfer.region->range_at(*std::exchange(transfer.unflushed, std::nullopt)),
                                       channel.limits());
  const bool block_full = block->used == block->bytes.size();
  transfer.last_batch = channel.add(1, 1);
  if (block_full) channel.flush();
  return true;
}

// Posts as much of the next piece as a request takes, and then the short pieces after it under the same two keys.
void TransferQueue::post_direct(Transfer& transfer, queues::Channel& channel, std::span<fabric::WorkRequest> room) {
  const queues::RequestLimits limits = channel.limits();
  const ContiguousRun& first = *transfer.next;
  const memory::Keys::Segment* const registration =
      limits.needs_keys ? &first.lease->keys(channel.shared_queues().domain()).at(first.local) : nullptr;
  const OpenRegion::Stretch remote = transfer.region->stretch_at(first.offset);
  const fabric::WorkRequest model =
      queues::first_request(transfer.opcode, queues::local_range(first.local, first.length, registration),
                            transfer.region->range_at(first.offset), limits);
  advance(transfer, model.length);

  fabric::WorkRequest* request = room.data();
  *request++ = model;
  std::uint64_t bytes = model.length;
  const bool writing = model.opcode == fabric::Opcode::write;
  const std::uint64_t longest_copied = writing && !is_on_gpu(first.local) ? limits.longest_copied : 0;
  const std::uint64_t longest = std::min<std::uint64_t>(limits.longest, 16_KiB);
  const std::byte* const local_begin = registration != nullptr ? registration->begin : nullptr;
  const auto* const local_end =
      registration != nullptr ? registration->end : reinterpret_cast<const std::byte*>(INTPTR_MAX);
  const std::uint64_t address = transfer.region->address;

  ContiguousRun* piece = transfer.next;
  for (const ContiguousRun* const stop = piece + std::min<std::size_t>(transfer.last - piece, room.size() - 1);
       piece != stop; ++piece) {
    const ContiguousRun part = *piece;
    if (part.length > longest || part.local < local_begin || part.local + part.length > local_end ||
        part.offset < remote.begin || part.offset + part.length > remote.end) {
      break;
    }
    request->opcode = model.opcode;
    request->copied = part.length <= longest_copied;
    request->length = static_cast<std::uint32_t>(part.length);
    request->local = part.local;
    request->local_key = model.local_key;
    request->remote_key = model.remote_key;
    request->remote_address = address + part.offset;
    ++request;
    bytes += part.length;
  }
  transfer.next = piece;
  transfer.last_batch = channel.add(request - room.data(), bytes, writing);
}

// For memory that isn't pinned, on a device that needs it to be. Returns false to wait for a staging block.
bool TransferQueue::post_staged(Transfer& transfer, queues::Channel& channel, DeviceQueues& queues,
                                fabric::WorkRequest& request) {
  const ContiguousRun& piece = *transfer.next;
  const queues::KeyedRange remote = transfer.region->range_at(piece.offset);
  const bool writing = transfer.opcode == fabric::Opcode::write;
  request = queues::first_request(transfer.opcode, queues::local_range(piece.local, piece.length, nullptr), remote,
                                  channel.limits());

  bool block_full = false;
  if (!request.copied) {
    const bool large = transfer.next + 1 != transfer.last || piece.length > queues.small_staging.shape().block_size;
    StagingBlock* const block = block_for(large, channel, queues);
    if (block == nullptr) return false;
    const Bytes space = block->bytes.subspan(block->used);
    const queues::KeyedRange staged = queues::local_range(
        space.data(), std::min<std::uint64_t>(space.size(), piece.length), &block->keys->at(space.data()));
    request = queues::first_request(transfer.opcode, staged, remote, channel.limits());
    if (writing) {
      std::memcpy(request.local, piece.local, request.length);
    } else {
      block->deliveries.push_back({piece.local, request.local, request.length});
    }
    block->used += request.length;
    block_full = block->used == block->bytes.size();
  }
  const std::uint32_t length = request.length;
  advance(transfer, length);
  transfer.last_batch = channel.add(1, length, writing);
  if (block_full) channel.flush();  // The device works on this block while the next is copied.
  return true;
}

StagingBlock* TransferQueue::block_for(bool large, queues::Channel& channel, DeviceQueues& queues) {
  if (!staged_.empty() && staged_.back().batch == channel.open_batch()) return &staged_.back();
  StagingPool& pool = large ? queues.large_staging : queues.small_staging;
  std::size_t& held = blocks_held_[large ? 1 : 0];
  // In case it stalls, a connection takes at most half of what the others have left. Its own batches wake it.
  if (held > 0 && held >= pool.blocks_left()) return nullptr;
  StagingBlock* const block = pool.take();
  if (block == nullptr) {
    channel.wait_for(large ? queues::Resource::large_staging : queues::Resource::small_staging);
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
  queues.shared_queues.released(large ? queues::Resource::large_staging : queues::Resource::small_staging);
}

void TransferQueue::on_batch(std::uint64_t batches_done, DeviceQueues& queues) {
  while (!staged_.empty() && staged_.front().batch <= batches_done) {
    for (const auto& [to, from, length] : staged_.front().deliveries) std::memcpy(to, from, length);
    free_block(queues);
  }
  while (!flying_.empty() && flying_.front().last_batch <= batches_done) flying_.front().end();
}

void TransferQueue::reset(DeviceQueues& queues) {
  while (!staged_.empty()) free_block(queues);
  last_bulk_batch_ = 0;
}

}  // namespace longarm::detail
