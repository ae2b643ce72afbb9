#include "fabric/verbs/device.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/host.hpp"
#include "base/units.hpp"
#include "fabric/downcast.hpp"
#include "fabric/gpu_access.hpp"
#include "fabric/verbs/completion_queue.hpp"
#include "fabric/verbs/survey.hpp"

namespace longarm::fabric::verbs {
namespace {

/// A ConnectX card's `max_qp_wr` counts blocks of 64 bytes. Its provider gives each request room for a window's bind,
/// 192 bytes, and behind that for the inline bytes and their length.
std::uint64_t blocks_per_request(ibv_context* context, std::uint32_t max_inline) {
  constexpr std::uint32_t mellanox_oui = 0x02c9;
  constexpr std::uint32_t mellanox_pci = 0x15b3;
  const std::uint32_t vendor = query_device(context).vendor_id;
  return vendor == mellanox_oui || vendor == mellanox_pci ? (192 + 4 + max_inline + 63) / 64 : 1;
}

bool exceeds_locked_memory(std::uint64_t more) {
  const auto limit = locked_memory_limit();
  return limit && locked_memory_in_use() + more > *limit;
}

}  // namespace

VerbsDevice::VerbsDevice(std::shared_ptr<Adapter> adapter)
    : adapter_(std::move(adapter)), name_(context()->device->name), domain_(core.ibv_alloc_pd(context())) {
  if (!domain_) throw queue_error(*context(), "a protection domain", 0);
  Capabilities& can = capabilities_;
  can = query_limits(*domain_);
  // The connection manager carries depths in a byte.
  can.max_qp_rd_atom = std::min<std::uint64_t>(can.max_qp_rd_atom, 128);
  can.max_qp_init_rd_atom = std::min<std::uint64_t>(can.max_qp_init_rd_atom, 128);
  // Only completions tell a slow iWARP peer from a dead one, so no request may take long.
  if (iwarp()) can.max_msg_sz = std::min(can.max_msg_sz, 1_MiB);
  can.max_inline = find_max_inline();
  can.max_qp_wr /= blocks_per_request(context(), can.max_inline);
  can.max_qp_wr -= std::min<std::uint64_t>(can.max_qp_wr, own_send_slots);
  can.needs_registration = can.autonomous = can.preallocates_queues = true;
  can.uses_sockets = false;
  can.may_take_tcp_port = iwarp();
  can.loses_receives = can.max_srq > 0;
  if (iwarp()) register_spare_byte();
}

// This call drops the optional flags that an old kernel would refuse.
ibv_mr* VerbsDevice::pin(ConstBytes memory, unsigned access) const {
  auto* start = const_cast<std::byte*>(memory.data());
  return core.ibv_reg_mr_iova2(domain(), start, memory.size(), reinterpret_cast<std::uintptr_t>(start), access);
}

// Requests name the bytes by the library's pointer, so that is the registration's address, whatever the driver's is.
ibv_mr* VerbsDevice::pin_on_gpu(ConstBytes memory, unsigned access, const GpuAccess& gpu) const {
  const auto address = reinterpret_cast<std::uintptr_t>(memory.data());
  const std::size_t page = page_size();
  const std::size_t into_page = address % page;
  std::string by_dma_buf = "this rdma-core has none";
  if (core.ibv_reg_dmabuf_mr != nullptr) {
    const Descriptor pages =
        gpu.export_pages({memory.data() - into_page, (into_page + memory.size() + page - 1) / page * page});
    ibv_mr* const made = pages ? core.ibv_reg_dmabuf_mr(domain(), into_page, memory.size(), address, pages.get(),
                                                        static_cast<int>(access))
                               : nullptr;
    if (made != nullptr) return made;
    by_dma_buf = pages ? describe_errno(errno) : "the GPU's driver gives none";
  }
  if (ibv_mr* made = core.ibv_reg_mr_iova2(domain(), gpu.address(memory.data()), memory.size(), address, access))
    return made;
  fail(Errc::no_device,
       "{} can't reach the GPU by dma-buf ({}) or peer memory ({}); that takes a card with GPUDirect, and NVIDIA's "
       "open kernel modules or nvidia-peermem",
       name_, by_dma_buf, describe_errno(errno));
}

void VerbsDevice::register_spare_byte() {
  constexpr unsigned access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
  spare_page_ = Mapping::anonymous(page_size());
  spare_byte_.reset(pin(spare_page_.bytes().first(1), access));
  if (!spare_byte_) throw queue_error(*context(), "a registration", page_size());
  --capabilities_.max_mr;
  if (is_soft_iwarp(context()))
    probe_target_ = {reinterpret_cast<std::uintptr_t>(spare_byte_->addr), spare_byte_->rkey};
}

// No query gives this limit. More than the first size would make every send slot of an mlx5 card larger.
std::uint32_t VerbsDevice::find_max_inline() const {
  const OwnedCq queue(core.ibv_create_cq(context(), 2, nullptr, nullptr, 0));
  if (!queue) throw queue_error(*context(), "a completion queue", 2 * page_size());
  for (const std::uint32_t size : {156, 128, 96, 80, 64, 48, 32, 0}) {
    ibv_qp_init_attr wanted{};
    wanted.send_cq = wanted.recv_cq = queue.get();
    wanted.cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1, .max_inline_data = size};
    wanted.qp_type = IBV_QPT_RC;
    if (const OwnedQp trial{core.ibv_create_qp(domain(), &wanted)}) return size;
  }
  throw queue_error(*context(), "a queue pair", 4 * page_size());
}

std::unique_ptr<Registration> VerbsDevice::register_memory(ConstBytes memory, Rights rights) {
  unsigned access = 0;
  if (rights.local_write || rights.read_sink || rights.remote_write) access |= IBV_ACCESS_LOCAL_WRITE;
  // On iWARP, the answer to a READ arrives as a write.
  if (rights.remote_write || (rights.read_sink && iwarp())) access |= IBV_ACCESS_REMOTE_WRITE;
  if (rights.remote_read) access |= IBV_ACCESS_REMOTE_READ;
  if (rights.gpu != nullptr) {
    return std::make_unique<VerbsRegistration>(shared_from_this(), pin_on_gpu(memory, access, *rights.gpu));
  }
  if (rights.bind && capabilities_.max_mw > 0) access |= IBV_ACCESS_MW_BIND;
  // Relaxed ordering lets the device's writes to memory pass each other, but not the completion that follows them.
  // A peer's WRITE gives no completion here, and must be in place before its next WRITE or READ.
  if (!rights.remote_write) access |= IBV_ACCESS_RELAXED_ORDERING;

  ibv_mr* made = pin(memory, access);
  if (made != nullptr) return std::make_unique<VerbsRegistration>(shared_from_this(), made);
  const int number = errno;
  if (number == ENOMEM || number == EPERM) return nullptr;
  if (number == EFAULT) {
    // Broadcom's driver in Linux 6.1 gives EFAULT for every failure to pin.
    if (exceeds_locked_memory(memory.size() + page_size())) return nullptr;
    fail(Errc::invalid_argument,
         "cannot pin {} on {}: the memory is unmapped, read-only or a shared mapping of a disk file; use ordinary "
         "memory, tmpfs or a memfd",
         format_size(memory.size()), name_);
  }
  throw errno_error(fmt::format("register {} with {}", format_size(memory.size()), name_), number);
}

std::unique_ptr<Window> VerbsDevice::create_window() { return std::make_unique<VerbsWindow>(shared_from_this()); }

std::unique_ptr<CompletionQueue> VerbsDevice::create_completion_queue(std::uint32_t entries) {
  return std::make_unique<VerbsCompletionQueue>(shared_from_this(), entries);
}

std::unique_ptr<SharedReceiveQueue> VerbsDevice::create_receive_queue(CompletionQueue& completions,
                                                                      std::uint32_t depth) {
  return std::make_unique<VerbsReceiveQueue>(downcast<VerbsCompletionQueue>(completions), depth);
}

VerbsWindow::VerbsWindow(std::shared_ptr<VerbsDevice> device)
    : device_(std::move(device)), mw_(ibv_alloc_mw(device_->domain(), IBV_MW_TYPE_2)) {
  if (mw_ == nullptr) throw queue_error(*device_->context(), "a memory window", 0);
  offered_key_ = bound_key_ = mw_->rkey;
}

VerbsWindow::~VerbsWindow() {
  if (const int result = ibv_dealloc_mw(mw_)) log_failed_teardown(result);
}

}  // namespace longarm::fabric::verbs
