#include <longarm/remote_region.hpp>

#include "client/connect/peer.hpp"
#include "client/request/call_task.hpp"
#include "client/transfer/lone_transfer.hpp"
#include "client/transfer/strided_runs.hpp"

namespace longarm {
namespace detail {
namespace {

using fabric::Opcode;

template <Opcode opcode, class Extents>
[[gnu::always_inline]] inline void check_extents(const OpenRegion& region, const Extents& extents) {
  if constexpr (opcode == Opcode::write) region.check_writable();
  for (const auto& extent : extents) region.check(extent.offset, extent.bytes.size());
}

template <Opcode opcode, class Extents>
[[gnu::always_inline]] inline void copy_locally(const OpenRegion& region, const Extents& extents) {
  check_extents<opcode>(region, extents);
  region.check_mapping();
  std::byte* const mapped = region.local->data();
  for (const auto& [offset, bytes] : extents) {
    if (bytes.empty()) continue;
    if constexpr (opcode == Opcode::write) {
      std::memcpy(mapped + offset, bytes.data(), bytes.size());
    } else {
      std::memcpy(bytes.data(), mapped + offset, bytes.size());
    }
  }
  region.check_mapping();
}

template <Opcode opcode, class Extents>
Task& start_transfer(Engine& engine, const std::shared_ptr<OpenRegion>& region, const Extents& extents,
                     WaitOptions options) {
  if (region->local) {
    copy_locally<opcode>(*region, extents);
    return engine.make_ended();
  }
  check_extents<opcode>(*region, extents);
  region->check_usable();
  return engine.make<BatchTransfer>(engine, region, opcode, extents, options).enqueue();
}

template <Opcode opcode, class Extents>
Operation<void> async_transfer(const std::shared_ptr<Engine>& engine, const std::shared_ptr<OpenRegion>& region,
                               const Extents& extents, WaitOptions options) {
  return launch<void>(engine, [&]() -> Task& { return start_transfer<opcode>(*engine, region, extents, options); });
}

/// A local copy needs no operation at all.
template <Opcode opcode, class Extents>
void transfer(const std::shared_ptr<Engine>& engine, const std::shared_ptr<OpenRegion>& region, const Extents& extents,
              WaitOptions options) {
  if (region->local) return copy_locally<opcode>(*region, extents);
  async_transfer<opcode>(engine, region, extents, options).wait();
}

// These two are out of line, so that a transfer over the connection doesn't pay for their stack frames.
template <Opcode opcode, class OneExtent>
[[gnu::noinline]] void copy_one(const OpenRegion& region, std::uint64_t offset, decltype(OneExtent::bytes) bytes) {
  copy_locally<opcode>(region, std::array{OneExtent{offset, bytes}});
}

template <Opcode opcode, class OneExtent>
[[gnu::noinline]] Operation<void> async_copy_one(const RemoteRegion& handle, std::uint64_t offset,
                                                 decltype(OneExtent::bytes) bytes) {
  return async_transfer<opcode>(Internal::engine(handle), Internal::region(handle),
                                std::array{OneExtent{offset, bytes}}, {});
}

void check_atomic(const OpenRegion& region, std::uint64_t offset) {
  region.check_writable();
  region.check(offset, sizeof(std::uint64_t));
  if (offset % sizeof(std::uint64_t) != 0)
    fail(Errc::invalid_argument, "an atomic's offset is {}, but it must be a multiple of 8", offset);
}

std::uint64_t apply_locally(const OpenRegion& region, const wire::AtomicRequest& request) {
  check_atomic(region, request.offset);
  region.check_mapping();
  const std::uint64_t before = request.apply(region.local->data() + request.offset);
  if (!region.local->live()) throw Error(Errc::stale, region.stale_error().what(), true);
  return before;
}

Operation<std::uint64_t> async_atomic(const std::shared_ptr<Engine>& engine, const std::shared_ptr<OpenRegion>& region,
                                      const wire::AtomicRequest& request, WaitOptions options) {
  return launch<std::uint64_t>(engine, [&]() -> Task& {
    if (region->local) {
      const std::uint64_t before = apply_locally(*region, request);
      auto& done = engine->make<AtomicTask>(*engine, region, request, options.timeout);
      done.before = before;
      done.end();
      return done;
    }
    check_atomic(*region, request.offset);
    region->check_usable();
    auto& task = engine->make<AtomicTask>(*engine, region, request, options.timeout);
    region->peer->requests().add(task);
    region->peer->started(task);
    return task;
  });
}

wire::AtomicRequest addition(const OpenRegion& region, std::uint64_t offset, std::uint64_t amount) {
  return {wire::AtomicRequest::Kind::fetch_add, region.info.id, offset, amount};
}

wire::AtomicRequest exchange(const OpenRegion& region, std::uint64_t offset, std::uint64_t expected,
                             std::uint64_t desired) {
  return {wire::AtomicRequest::Kind::compare_exchange, region.info.id, offset, desired, expected};
}

}  // namespace
}  // namespace detail

using fabric::Opcode;

const RegionInfo& RemoteRegion::info() const { return region_->info; }

Transport RemoteRegion::transport() const {
  return region_->local ? Transport::local : region_->peer->info().transport;
}

std::string RemoteRegion::fallback_reason() const {
  if (region_->local) return {};
  const std::string not_rdma = region_->peer->info().fallback_reason;
  if (not_rdma.empty()) return region_->why_not_local;
  return fmt::format("{}; {}", region_->why_not_local, not_rdma);
}

void RemoteRegion::read(std::uint64_t offset, Bytes into, WaitOptions options) const {
  if (region_->local) return detail::copy_one<Opcode::read, Extent>(*region_, offset, into);
  detail::run_lone<Opcode::read>(*this, offset, into, options);
}

Operation<void> RemoteRegion::async_read(std::uint64_t offset, Bytes into, WaitOptions options) const {
  if (region_->local) return detail::async_copy_one<Opcode::read, Extent>(*this, offset, into);
  return detail::start_lone<Opcode::read>(*this, offset, into, options);
}

void RemoteRegion::write(std::uint64_t offset, ConstBytes from, WaitOptions options) const {
  if (region_->local) return detail::copy_one<Opcode::write, ConstExtent>(*region_, offset, from);
  detail::run_lone<Opcode::write>(*this, offset, from, options);
}

Operation<void> RemoteRegion::async_write(std::uint64_t offset, ConstBytes from, WaitOptions options) const {
  if (region_->local) return detail::async_copy_one<Opcode::write, ConstExtent>(*this, offset, from);
  return detail::start_lone<Opcode::write>(*this, offset, from, options);
}

void RemoteRegion::read_many(std::span<const Extent> extents, WaitOptions options) const {
  detail::transfer<Opcode::read>(engine_, region_, extents, options);
}

Operation<void> RemoteRegion::async_read_many(std::span<const Extent> extents, WaitOptions options) const {
  return detail::async_transfer<Opcode::read>(engine_, region_, extents, options);
}

void RemoteRegion::write_many(std::span<const Extent> extents, WaitOptions options) const {
  detail::transfer<Opcode::write>(engine_, region_, extents, options);
}

Operation<void> RemoteRegion::async_write_many(std::span<const Extent> extents, WaitOptions options) const {
  return detail::async_transfer<Opcode::write>(engine_, region_, extents, options);
}

void RemoteRegion::write_many(std::span<const ConstExtent> extents, WaitOptions options) const {
  detail::transfer<Opcode::write>(engine_, region_, extents, options);
}

Operation<void> RemoteRegion::async_write_many(std::span<const ConstExtent> extents, WaitOptions options) const {
  return detail::async_transfer<Opcode::write>(engine_, region_, extents, options);
}

void RemoteRegion::read_strided(std::uint64_t offset, const std::vector<Stride>& dimensions, Bytes into,
                                WaitOptions options) const {
  async_read_strided(offset, dimensions, into, options).wait();
}

Operation<void> RemoteRegion::async_read_strided(std::uint64_t offset, const std::vector<Stride>& dimensions,
                                                 Bytes into, WaitOptions options) const {
  return detail::launch<void>(engine_, [&]() -> detail::Task& {
    const detail::StridedRuns runs(*region_, offset, dimensions, into);
    return detail::start_transfer<Opcode::read>(*engine_, region_, runs, options);
  });
}

std::uint64_t RemoteRegion::fetch_add(std::uint64_t offset, std::uint64_t amount, WaitOptions options) const {
  if (region_->local) return detail::apply_locally(*region_, detail::addition(*region_, offset, amount));
  return async_fetch_add(offset, amount, options).wait();
}

Operation<std::uint64_t> RemoteRegion::async_fetch_add(std::uint64_t offset, std::uint64_t amount,
                                                       WaitOptions options) const {
  return detail::async_atomic(engine_, region_, detail::addition(*region_, offset, amount), options);
}

std::uint64_t RemoteRegion::compare_exchange(std::uint64_t offset, std::uint64_t expected, std::uint64_t desired,
                                             WaitOptions options) const {
  if (region_->local) return detail::apply_locally(*region_, detail::exchange(*region_, offset, expected, desired));
  return async_compare_exchange(offset, expected, desired, options).wait();
}

Operation<std::uint64_t> RemoteRegion::async_compare_exchange(std::uint64_t offset, std::uint64_t expected,
                                                              std::uint64_t desired, WaitOptions options) const {
  return detail::async_atomic(engine_, region_, detail::exchange(*region_, offset, expected, desired), options);
}

}  // namespace longarm
