#include "memory/gpu/pinned_piece.hpp"

#include "base/fork.hpp"
#include "memory/pin_table.hpp"

namespace longarm::memory {
namespace {

/// Its pieces are never freed, since that would make the driver wait for all the program's work.
struct PinnedPiecePool {
  std::vector<detail::Pin*>& idle_of(std::size_t size) { return size == PinnedPiece::small ? idle_small : idle_large; }

  std::mutex mutex;
  std::vector<std::shared_ptr<detail::Pin>> all;
  std::vector<detail::Pin*> idle_small;
  std::vector<detail::Pin*> idle_large;
  std::size_t pinned = 0;
};

PinnedPiecePool& piece_pool() {
  const ForkGuard guard;
  static auto* const pool = new PinnedPiecePool();
  return *pool;
}

}  // namespace

PinnedPiece::PinnedPiece(Gpu& gpu, std::uint64_t wanted, bool needed) {
  const cuda::Driver& driver = cuda::driver();
  const std::size_t size = wanted <= small ? small : large;
  PinnedPiecePool& pool = piece_pool();
  std::unique_lock lock(pool.mutex);
  if (std::vector<detail::Pin*>& idle = pool.idle_of(size); !idle.empty()) {
    pin_.reset(idle.back());
    idle.pop_back();
    return;
  }
  if (!needed && pool.pinned + size > budget) return;
  pool.pinned += size;
  lock.unlock();

  try {
    const auto made = std::make_shared<detail::Pin>(size);
    detail::PinTable::server_buffers().enter(made);  // So that clients transfer it with no further copy.
    const Gpu::Current current(gpu);
    cuda::check(driver.cuMemHostRegister(made->bytes().data(), size, cuda::host_portable), "pin memory for a GPU");
    lock.lock();
    pin_.reset(pool.all.emplace_back(made).get());
  } catch (...) {
    if (!lock) lock.lock();
    pool.pinned -= size;
    throw;
  }
}

void PinnedPiece::GiveBack::operator()(detail::Pin* pin) const noexcept {
  if (cuda::inherited()) return;
  PinnedPiecePool& pool = piece_pool();
  const std::lock_guard lock(pool.mutex);
  pool.idle_of(pin->bytes().size()).push_back(pin);
}

}  // namespace longarm::memory
