// RemoteRegion: each operation is checked, and then goes by the mapping or by the connection.

#include <longarm/remote_region.hpp>

#include "client/engine.hpp"
#include "client/gpu/gpu_transfer.hpp"
#include "client/rails/striper.hpp"
#include "client/request/call_task.hpp"
#include "client/request/open_task.hpp"
#include "client/transfer/local_copy.hpp"
#include "client/transfer/transfer_kinds.hpp"

namespace longarm {
namespace detail {
namespace {

using fabric::Opcode;
using RegionHandle = Handle<OpenRegion>;

Bytes as_piece(ConstBytes bytes) { return {const_cast<std::byte*>(bytes.data()), bytes.size()}; }  // Only read.

template <Opcode opcode, class Extents>
inline void check_extents(const OpenRegion& region, const Extents& extents) {
  if constexpr (opcode == Opcode::write) region.check_writable();
  for (const auto& extent : extents) region.check(extent.offset, extent.bytes.size());
}

/// An operation of what `work` does at once, with no lock, or throws.
Operation<void> finished(Engine& engine, const auto& work) {
  std::optional<Error> failure;
  try {
    work();
  } catch (const Error& error) {
    failure = error;
  }
  return launch<void>(engine, [&]() -> Task& {
    if (failure) throw Error(*failure);
    return engine.scheduler().make_ended();
  });
}

/// Whether the CPU can't reach the memory, or a region that would be copied with it.
template <class Extents>
inline bool involves_gpu(const OpenRegion& region, const Extents& extents) {
  std::uintptr_t all_bits = 0;
  for (const auto& extent : extents) all_bits |= reinterpret_cast<std::uintptr_t>(extent.bytes.data());
  return is_on_gpu(reinterpret_cast<const void*>(all_bits)) || (region.info.on_gpu && region.local);
}

template <class AnyExtent>
[[gnu::noinline]] Operation<void> start_with_gpu(const RegionHandle& region, Opcode opcode,
                                                 std::span<const AnyExtent> extents, const WaitOptions& options) {
  return launch<void>(region.engine(), [&]() -> Task& {
    std::vector<ConstExtent> all;
    all.reserve(extents.size());
    for (const auto& [offset, bytes] : extents) all.push_back({offset, bytes});
    return GpuTransfer::launch(region.part(), opcode, all, options);
  });
}

template <Opcode opcode, class AnyExtent>
Operation<void> start_copy(const RegionHandle& region, std::span<const AnyExtent> extents) {
  std::uint64_t cost = 0;
  for (const AnyExtent& extent : extents) cost += extent.bytes.size() + LocalCopy::cost_of_extent;
  if (cost <= LocalCopy::slice + LocalCopy::cost_of_extent) {
    return finished(region.engine(), [&] {
      check_extents<opcode>(*region.part(), extents);
      copy_locally<opcode>(*region.part(), extents);
    });
  }
  return launch<void>(region.engine(), [&]() -> Task& {
    check_extents<opcode>(*region.part(), extents);
    auto& copy = region.engine().scheduler().make<LocalCopy>(region.part(), opcode);
    for (const auto& [offset, bytes] : extents) {
      copy.extents.add({offset, as_piece(bytes)});
      copy.hold(bytes);
    }
    return copy.start();
  });
}

template <Opcode opcode, class AnyExtent>
Operation<void> start_single(const RegionHandle& region, const AnyExtent& extent, const WaitOptions& options) {
  if (involves_gpu(*region.part(), std::span(&extent, 1))) [[unlikely]]
    return start_with_gpu(region, opcode, std::span(&extent, 1), options);
  if (region->local) return start_copy<opcode>(region, std::span(&extent, 1));
  Engine& engine = region.engine();
  return launch<void>(engine, [&]() -> Task& {
    const std::shared_ptr<OpenRegion>& open = region.part();
    check_extents<opcode>(*open, std::span(&extent, 1));
    open->check_usable();
    if (extent.bytes.empty()) return engine.scheduler().make_ended();
    if (Striper* const striper = open->peer->striper_for(extent.bytes.size())) [[unlikely]]
      return striper->start(open, opcode, std::span(&extent, 1), options);
    return engine.scheduler()
        .make<SingleTransfer>(open, opcode, ConstExtent{extent.offset, extent.bytes}, options)
        .start();
  });
}

template <Opcode opcode, class AnyExtent>
Operation<void> start_many(const RegionHandle& region, std::span<const AnyExtent> extents, const WaitOptions& options) {
  if (involves_gpu(*region.part(), extents)) return start_with_gpu(region, opcode, extents, options);
  if (region->local) return start_copy<opcode>(region, extents);
  return launch<void>(region.engine(), [&]() -> Task& {
    check_extents<opcode>(*region.part(), extents);
    region->check_usable();
    if (Striper* const striper = striper_for(*region->peer, extents)) [[unlikely]]
      return striper->start(region.part(), opcode, extents, options);
    return region.engine().scheduler().make<BatchTransfer>(region.part(), opcode, extents, options).enqueue();
  });
}

template <Opcode opcode, class AnyExtent>
void run_many(const RegionHandle& region, std::span<const AnyExtent> extents, const WaitOptions& options) {
  if (!region->local || involves_gpu(*region.part(), extents))
    return start_many<opcode>(region, extents, options).wait();
  check_extents<opcode>(*region.part(), extents);
  copy_locally<opcode>(*region.part(), extents);
}

template <Opcode opcode, class AnyExtent>
inline void copy_single(const OpenRegion& region, const AnyExtent& extent) {
  const std::array extents{extent};
  check_extents<opcode>(region, extents);
  copy_locally<opcode>(region, extents);
}

struct Slice {
  template <Opcode opcode>
  [[nodiscard]] StridedRuns runs(const OpenRegion& region) const {
    if constexpr (opcode == Opcode::write) region.check_writable();
    return {region, offset, dimensions, packed};
  }

  std::uint64_t offset;
  const std::vector<Stride>& dimensions;
  Bytes packed;
};

template <Opcode opcode>
Operation<void> start_strided(const RegionHandle& region, const Slice& slice, const WaitOptions& options) {
  const OpenRegion& open = *region.part();
  if (is_on_gpu(slice.packed) || (open.info.on_gpu && open.local)) {
    return launch<void>(region.engine(), [&]() -> Task& {
      return GpuTransfer::launch(region.part(), opcode, slice.offset, slice.dimensions, slice.packed, options);
    });
  }
  // Even as single bytes, so few are soon copied.
  if (open.local && slice.packed.size() <= LocalCopy::slice / 8) {
    return finished(region.engine(), [&] { copy_locally<opcode>(open, slice.runs<opcode>(open)); });
  }
  Scheduler& scheduler = region.engine().scheduler();
  return launch<void>(region.engine(), [&]() -> Task& {
    StridedRuns runs = slice.runs<opcode>(open);
    if (open.local) {
      auto& copy = scheduler.make<LocalCopy>(region.part(), opcode);
      copy.extents.set_runs(std::move(runs));
      copy.hold(slice.packed);
      return copy.start();
    }
    open.check_usable();
    if (slice.packed.empty()) return scheduler.make_ended();
    if (Striper* const striper = open.peer->striper_for(slice.packed.size()))
      return striper->start(region.part(), opcode, runs, options);
    return scheduler.make<StridedTransfer>(region.part(), opcode, std::move(runs), options).enqueue();
  });
}

template <Opcode opcode>
void run_strided(const RegionHandle& region, const Slice& slice, const WaitOptions& options) {
  if (!region->cpu_copies || is_on_gpu(slice.packed)) return start_strided<opcode>(region, slice, options).wait();
  copy_locally<opcode>(*region.part(), slice.runs<opcode>(*region.part()));
}

void check_atomic(const OpenRegion& region, std::uint64_t offset) {
  if (region.info.on_gpu) {
    fail(Errc::not_supported, "region {} is on a GPU, and so has no atomics; keep counters in host memory",
         quote(region.info.name));
  }
  region.check_writable();
  region.check(offset, sizeof(std::uint64_t));
  if (offset % sizeof(std::uint64_t) != 0)
    fail(Errc::invalid_argument, "an atomic's offset is {}, but it must be a multiple of 8", offset);
}

std::uint64_t apply_locally(const OpenRegion& region, const wire::AtomicRequest& request) {
  check_atomic(region, request.offset);
  region.check_mapping();
  const std::uint64_t before = request.apply(region.local->data() + request.offset);
  try {
    region.check_mapping();
  } catch (const Error& error) {
    throw Error(error.errc(), error.what(), true);
  }
  return before;
}

Operation<std::uint64_t> start_atomic(const RegionHandle& region, const wire::AtomicRequest& request,
                                      WaitOptions options) {
  return launch<std::uint64_t>(region.engine(), [&]() -> Task& {
    if (region->local) {
      const std::uint64_t before = apply_locally(*region.part(), request);
      auto& task = region.engine().scheduler().make<AtomicTask>(*region->peer, region.part(), request, options.timeout);
      task.succeed(before);
      return task;
    }
    check_atomic(*region.part(), request.offset);
    region->check_usable();
    region->peer->note_call();
    return region->peer->start_request<AtomicTask>(region.part(), request, options.timeout);
  });
}

std::uint64_t run_atomic(const RegionHandle& region, const wire::AtomicRequest& request, WaitOptions options) {
  return region->local ? apply_locally(*region.part(), request) : start_atomic(region, request, options).wait();
}

wire::AtomicRequest addition(const RegionHandle& region, std::uint64_t offset, std::uint64_t amount) {
  return {wire::AtomicRequest::Kind::fetch_add, region->info.id, offset, amount};
}

wire::AtomicRequest exchange(const RegionHandle& region, std::uint64_t offset, std::uint64_t expected,
                             std::uint64_t desired) {
  return {wire::AtomicRequest::Kind::compare_exchange, region->info.id, offset, desired, expected};
}

}  // namespace
}  // namespace detail

using fabric::Opcode;

const RegionInfo& RemoteRegion::info() const { return handle_->info; }

Transport RemoteRegion::transport() const {
  if (handle_->local) return Transport::local;
  const detail::Scheduler::Entry entry(handle_.engine().scheduler());
  return handle_->peer->info().transport;
}

std::string RemoteRegion::fallback_reason() const {
  if (handle_->local) return {};
  const detail::Scheduler::Entry entry(handle_.engine().scheduler());
  const std::string not_rdma = handle_->peer->info().fallback_reason;
  if (not_rdma.empty()) return handle_->why_not_local;
  return fmt::format("{}; {}", handle_->why_not_local, not_rdma);
}

void RemoteRegion::read(std::uint64_t offset, Bytes into, WaitOptions options) const {
  if (handle_->cpu_copies && !is_on_gpu(into))
    return detail::copy_single<Opcode::read>(*handle_.part(), Extent{offset, into});
  async_read(offset, into, options).wait();
}

Operation<void> RemoteRegion::async_read(std::uint64_t offset, Bytes into, WaitOptions options) const {
  return detail::start_single<Opcode::read>(handle_, Extent{offset, into}, options);
}

void RemoteRegion::write(std::uint64_t offset, ConstBytes from, WaitOptions options) const {
  if (handle_->cpu_copies && !is_on_gpu(from))
    return detail::copy_single<Opcode::write>(*handle_.part(), ConstExtent{offset, from});
  async_write(offset, from, options).wait();
}

Operation<void> RemoteRegion::async_write(std::uint64_t offset, ConstBytes from, WaitOptions options) const {
  return detail::start_single<Opcode::write>(handle_, ConstExtent{offset, from}, options);
}

void RemoteRegion::read_many(std::span<const Extent> extents, WaitOptions options) const {
  detail::run_many<Opcode::read>(handle_, extents, options);
}

Operation<void> RemoteRegion::async_read_many(std::span<const Extent> extents, WaitOptions options) const {
  return detail::start_many<Opcode::read>(handle_, extents, options);
}

void RemoteRegion::write_many(std::span<const Extent> extents, WaitOptions options) const {
  detail::run_many<Opcode::write>(handle_, extents, options);
}

Operation<void> RemoteRegion::async_write_many(std::span<const Extent> extents, WaitOptions options) const {
  return detail::start_many<Opcode::write>(handle_, extents, options);
}

void RemoteRegion::write_many(std::span<const ConstExtent> extents, WaitOptions options) const {
  detail::run_many<Opcode::write>(handle_, extents, options);
}

Operation<void> RemoteRegion::async_write_many(std::span<const ConstExtent> extents, WaitOptions options) const {
  return detail::start_many<Opcode::write>(handle_, extents, options);
}

void RemoteRegion::read_strided(std::uint64_t offset, const std::vector<Stride>& dimensions, Bytes into,
                                WaitOptions options) const {
  detail::run_strided<Opcode::read>(handle_, {offset, dimensions, into}, options);
}

Operation<void> RemoteRegion::async_read_strided(std::uint64_t offset, const std::vector<Stride>& dimensions,
                                                 Bytes into, WaitOptions options) const {
  return detail::start_strided<Opcode::read>(handle_, {offset, dimensions, into}, options);
}

void RemoteRegion::write_strided(std::uint64_t offset, const std::vector<Stride>& dimensions, ConstBytes from,
                                 WaitOptions options) const {
  detail::run_strided<Opcode::write>(handle_, {offset, dimensions, detail::as_piece(from)}, options);
}

Operation<void> RemoteRegion::async_write_strided(std::uint64_t offset, const std::vector<Stride>& dimensions,
                                                  ConstBytes from, WaitOptions options) const {
  return detail::start_strided<Opcode::write>(handle_, {offset, dimensions, detail::as_piece(from)}, options);
}

std::shared_ptr<std::byte> RemoteRegion::view(WaitOptions options) const {
  const auto start = [&]() -> detail::Task& {
    if (!handle_->cpu_copies) {
      fail(Errc::not_supported, "region {} has no view, because it {}; read it instead", quote(info().name),
           handle_->local ? "is on a GPU" : "isn't reached by the local transport");
    }
    handle_->check_mapping();
    return handle_->peer->start_request<detail::ViewTask>(info(), options);
  };
  return detail::launch<std::shared_ptr<std::byte>>(handle_.engine(), start).wait();
}

std::uint64_t RemoteRegion::fetch_add(std::uint64_t offset, std::uint64_t amount, WaitOptions options) const {
  return detail::run_atomic(handle_, detail::addition(handle_, offset, amount), options);
}

Operation<std::uint64_t> RemoteRegion::async_fetch_add(std::uint64_t offset, std::uint64_t amount,
                                                       WaitOptions options) const {
  return detail::start_atomic(handle_, detail::addition(handle_, offset, amount), options);
}

std::uint64_t RemoteRegion::compare_exchange(std::uint64_t offset, std::uint64_t expected, std::uint64_t desired,
                                             WaitOptions options) const {
  return detail::run_atomic(handle_, detail::exchange(handle_, offset, expected, desired), options);
}

Operation<std::uint64_t> RemoteRegion::async_compare_exchange(std::uint64_t offset, std::uint64_t expected,
                                                              std::uint64_t desired, WaitOptions options) const {
  return detail::start_atomic(handle_, detail::exchange(handle_, offset, expected, desired), options);
}

void RemoteRegion::close() const {
  const detail::RegionHandle region = handle_;  // The program's code may drop this one meanwhile.
  detail::Scheduler& scheduler = region.engine().scheduler();
  if (scheduler.inherited()) return;
  const detail::Scheduler::Entry entry(scheduler);
  const Error why = make_error(Errc::cancelled, "region {} was closed", quote(region->info.name));
  const auto users = [&] {
    std::vector<detail::PeerTask*> tasks = region->peer->tasks();
    std::erase_if(tasks, [&](const detail::PeerTask* task) { return !task->uses(*region.part()); });
    return tasks;
  };
  // The server may free the region once it is told, so that waits until nothing for it is on the wire.
  if (!region->failure) region->failure = detail::closed_error("region");
  IntrusiveList<detail::Task> untold;  // Giving one up may end others.
  while (!region->copies.empty()) untold.push_back(region->copies.front());
  while (!untold.empty()) {
    region->copies.push_back(untold.front());
    region->copies.back().give_up(why);
  }
  for (detail::PeerTask* task : users()) task->give_up(why);
  std::optional<std::uint64_t> ended_when_last_looked;
  bool unused = false;
  scheduler.run_until(
      [&] {
        if (std::exchange(ended_when_last_looked, scheduler.tasks_ended()) != scheduler.tasks_ended())
          unused = users().empty();
        return unused;
      },
      never, detail::Scheduler::Runs::cancellations);
  region->close(why);
}

}  // namespace longarm
