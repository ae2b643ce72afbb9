// Posting. It allocates nothing and reads no clock.
#include <algorithm>

#include "base/error.hpp"
#include "fabric/downcast.hpp"
#include "fabric/verbs/queue_pair.hpp"

namespace longarm::fabric::verbs {
namespace {

/// By `Opcode`.
constexpr std::array verbs_opcodes{IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE, IBV_WR_SEND, IBV_WR_BIND_MW, IBV_WR_LOCAL_INV};

ibv_sge buffer_of(const Receive& receive) {
  return {.addr = reinterpret_cast<std::uintptr_t>(receive.data), .length = receive.length, .lkey = receive.local_key};
}

inline void describe(const WorkRequest& from, unsigned flags, ibv_send_wr& request, ibv_sge& buffer) {
  buffer = {reinterpret_cast<std::uintptr_t>(from.local), from.length, from.local_key};
  request.opcode = verbs_opcodes[static_cast<std::size_t>(from.opcode)];
  request.send_flags = flags | static_cast<unsigned>(from.copied) * IBV_SEND_INLINE;
  request.wr.rdma.remote_addr = from.remote_address;
  request.wr.rdma.rkey = from.remote_key;
}

void describe_window_request(const WorkRequest& from, ibv_send_wr& request) {
  request.num_sge = 0;
  request.send_flags = 0;
  request.invalidate_rkey = from.opcode == Opcode::invalidate ? from.remote_key : 0;
  if (from.opcode == Opcode::invalidate) return;
  request.bind_mw.mw = downcast<VerbsWindow>(*from.window).rebind(from.remote_key);
  request.bind_mw.rkey = from.remote_key;
  request.bind_mw.bind_info = {
      .mr = downcast<const VerbsRegistration>(*from.parent).get(),
      .addr = reinterpret_cast<std::uintptr_t>(from.local),
      .length = from.length,
      .mw_access_flags = from.window_writable ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ};
}

/// Whether an iWARP batch isn't done until a READ is answered. A write's completion says only that TCP has it.
bool awaits_an_answer(std::span<const WorkRequest> batch, bool confirm_writes) {
  return std::any_of(batch.begin(), batch.end(), [&](const WorkRequest& request) {
    return request.opcode == Opcode::read || (request.opcode == Opcode::write && confirm_writes);
  });
}

}  // namespace

void VerbsQueuePair::post(std::span<const WorkRequest> batch, bool confirm_writes) noexcept {
  if (state_ != State::open) [[unlikely]] {
    return;
  }
  ++batches_posted_;
  const WorkRequest& first = batch.front();
  // On iWARP, anything but a READ may need one behind it.
  if (batch.size() != 1 || first.opcode > (iwarp_ ? Opcode::read : Opcode::send))
    return post_chain(batch, confirm_writes);

  ibv_send_wr& request = queue_.lone_link().request;
  describe(first, IBV_SEND_SIGNALED, request, queue_.lone_link().buffer);
  request.wr_id = work_id(iwarp_ ? Purpose::reading_batch : Purpose::batch);
  reading_batches_ += iwarp_ ? 1 : 0;
  ibv_send_wr* refused;
  if (const int result = ibv_post_send(qp_, &request, &refused)) [[unlikely]] {
    on_failed_post(result);
  }
}

void VerbsQueuePair::post_chain(std::span<const WorkRequest> batch, bool confirm_writes) noexcept {
  VerbsCompletionQueue::Link* const first = queue_.chain();
  VerbsCompletionQueue::Link* link = first;
  const std::uint32_t signal_from = signal_from_;
  for (const WorkRequest& from : batch) {
    link->request.num_sge = 1;
    describe(from, from.length >= signal_from ? IBV_SEND_SIGNALED : 0, link->request, link->buffer);
    if (from.opcode >= Opcode::bind) [[unlikely]] {
      describe_window_request(from, link->request);
    }
    ++link;
  }

  Purpose purpose = Purpose::batch;
  if (iwarp_) {
    // Soft-iWARP completes a write or send ahead of an earlier READ. Ending in a READ keeps a batch in its place.
    const bool reading = awaits_an_answer(batch, confirm_writes);
    if ((reading || reading_batches_ > 0) && batch.back().opcode != Opcode::read) {
      aim_at_nothing(link++->request, IBV_WR_RDMA_READ);
    }
    if (reading) {
      purpose = Purpose::reading_batch;
      ++reading_batches_;
    }
  }

  ibv_send_wr& last = link[-1].request;
  last.wr_id = work_id(purpose);
  last.send_flags |= IBV_SEND_SIGNALED;
  last.next = nullptr;
  ibv_send_wr* refused = nullptr;
  const int result = ibv_post_send(qp_, &first->request, &refused);
  last.wr_id = work_id(Purpose::part);
  last.next = &link->request;
  if (result != 0) [[unlikely]] {
    on_failed_post(result);
  }
}

// No device looks up the keys of an empty request, but some iWARP cards keep key 0 for the kernel, and Chelsio's drop
// the completion of a READ into key 1. It has one empty buffer: with none, Soft-iWARP uses what an earlier READ left
// in the slot, and some releases of Broadcom's provider build a malformed request.
void VerbsQueuePair::aim_at_nothing(ibv_send_wr& request, ibv_wr_opcode opcode) const {
  constexpr std::uint32_t any_key = 2;
  *request.sg_list = {.addr = 0, .length = 0, .lkey = any_key};
  request.num_sge = 1;
  request.opcode = opcode;
  request.send_flags = IBV_SEND_SIGNALED;
  request.wr.rdma.remote_addr = 0;
  request.wr.rdma.rkey = any_key;
  if (opcode != IBV_WR_RDMA_READ || !peer_probe_target_) return;
  const ibv_mr& sink = endpoint_->completions->device->spare_byte();
  *request.sg_list = {.addr = reinterpret_cast<std::uintptr_t>(sink.addr), .length = 1, .lkey = sink.lkey};
  request.wr.rdma.remote_addr = peer_probe_target_->address;
  request.wr.rdma.rkey = peer_probe_target_->key;
}

void VerbsQueuePair::post_empty(ibv_wr_opcode opcode, Purpose purpose) {
  ibv_sge buffer{};
  ibv_send_wr request{};
  request.wr_id = work_id(purpose);
  request.sg_list = &buffer;
  aim_at_nothing(request, opcode);
  ibv_send_wr* refused = nullptr;
  if (const int result = ibv_post_send(qp_, &request, &refused)) on_failed_post(result);
}

void VerbsQueuePair::post_receive(const Receive& receive) noexcept {
  if (state_ == State::closed) return;
  ibv_sge buffer = buffer_of(receive);
  ibv_recv_wr request{
      .wr_id = work_id(Purpose::receive, receive.id), .next = nullptr, .sg_list = &buffer, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  if (const int result = ibv_post_recv(qp_, &request, &refused)) on_failed_post(result);
}

void VerbsReceiveQueue::post(std::span<const Receive> receives) {
  constexpr std::size_t most_at_once = 32;
  std::array<ibv_sge, most_at_once> buffers;
  std::array<ibv_recv_wr, most_at_once> requests;
  while (!receives.empty()) {
    const std::size_t count = std::min(receives.size(), most_at_once);
    for (std::size_t i = 0; i < count; ++i) {
      buffers[i] = buffer_of(receives[i]);
      requests[i] = {.wr_id = work_id(Purpose::shared_receive, receives[i].id),
                     .next = i + 1 < count ? &requests[i + 1] : nullptr,
                     .sg_list = &buffers[i],
                     .num_sge = 1};
    }
    ibv_recv_wr* refused = nullptr;
    if (const int result = ibv_post_srq_recv(handles_->srq.get(), requests.data(), &refused)) {
      throw errno_error("post a shared receive", std::abs(result));
    }
    receives = receives.subspan(count);
  }
}

}  // namespace longarm::fabric::verbs
