#include "memory/gpu/staged_copy.hpp"

#include <cstring>

#include "base/bulk_copy.hpp"
#include "base/error.hpp"
#include "memory/gpu/copy_queue.hpp"
#include "memory/gpu/pinned_piece.hpp"
#include "memory/gpu/stream_fence.hpp"

namespace longarm {
namespace memory {
namespace {

/// What the threads of one copy share.
class CopyCrew {
 public:
  explicit CopyCrew(const StagedCopy& copy) : copy_(copy) {}

  void work() {
    try {
      copy_pieces();
    } catch (...) {
      failed_ = true;
      throw;
    }
  }

 private:
  struct Slot {
    std::vector<Extent> parts;
    PinnedPiece piece;
    CopyQueue copies;  // It ends before its piece goes.
  };

  void copy_pieces() {
    std::array<Slot, 2> slots;
    std::size_t turn = 0;
    for (;; turn ^= 1U) {
      finish(slots.at(turn));
      if (!take_parts(slots.at(turn).parts)) break;
      Gpu& gpu = Gpu::of(copy_.gpu_side(slots.at(turn).parts.front()));
      if (!slots.at(turn).piece) slots.at(turn).piece = PinnedPiece(gpu, copy_.size, turn == 0);
      if (!slots.at(turn).piece) {  // The budget is spent, so this thread makes do with one piece.
        finish(slots[0]);
        slots[0].parts.swap(slots[1].parts);
        turn = 0;
      }
      start(slots.at(turn));
    }
    finish(slots.at(turn ^ 1U));
  }

  bool take_parts(std::vector<Extent>& parts) {
    const std::lock_guard lock(mutex_);
    if (!failed_) copy_.next(PinnedPiece::large, parts);
    return !parts.empty();
  }

  void start(Slot& slot) {
    std::byte* staged = slot.piece.bytes().data();
    for (const Extent& part : slot.parts) {
      const std::size_t size = part.bytes.size();
      if (copy_.to_gpu) {
        copy_.host_side(part, {staged, size});
        slot.copies.add(copy_.gpu_side(part), staged, size);
      } else {
        slot.copies.add(staged, copy_.gpu_side(part), size);
      }
      staged += size;
    }
    slot.copies.flush();
  }

  void finish(Slot& slot) {
    slot.copies.wait();
    std::size_t done = 0;
    for (const Extent& part : slot.parts) {
      if (!copy_.to_gpu) copy_.host_side(part, slot.piece.bytes().subspan(done, part.bytes.size()));
      done += part.bytes.size();
    }
    slot.parts.clear();
  }

  const StagedCopy& copy_;
  std::mutex mutex_;
  std::atomic<bool> failed_ = false;
};

}  // namespace

void StagedCopy::run() const {
  CopyCrew crew(*this);
  static ThreadPool& pool = *new ThreadPool("longarm-copy");  // A forked child can't use CUDA, so it never gets here.
  share_among_cores(pool, size, [&crew] { crew.work(); });
}

}  // namespace memory

void copy_bytes(Bytes to, ConstBytes from) {
  if (to.size() != from.size()) {
    fail(Errc::invalid_argument, "cannot copy {} bytes into {}; the sizes must be equal", from.size(), to.size());
  }
  if (to.empty()) return;
  if (!is_on_gpu(to) && !is_on_gpu(from)) return static_cast<void>(std::memcpy(to.data(), from.data(), to.size()));

  memory::StreamFence fence;
  const Bytes target = fence.add(to);
  const Bytes source = fence.add(from);
  fence.wait();
  if (is_on_gpu(target) && is_on_gpu(source)) {
    memory::CopyQueue copies;
    copies.add(target.data(), source.data(), target.size());
    return copies.wait();
  }
  const bool to_gpu = is_on_gpu(target);
  std::uint64_t done = 0;
  memory::StagedCopy{.to_gpu = to_gpu,
                     .size = target.size(),
                     .next =
                         [&](std::uint64_t room, std::vector<Extent>& parts) {
                           const std::uint64_t length = std::min(room, target.size() - done);
                           if (length > 0) parts.push_back({done, (to_gpu ? target : source).subspan(done, length)});
                           done += length;
                         },
                     .gpu_side = [](const Extent& part) { return part.bytes.data(); },
                     .host_side =
                         [&](const Extent& part, Bytes staged) {
                           to_gpu ? std::memcpy(staged.data(), source.data() + part.offset, staged.size())
                                  : std::memcpy(target.data() + part.offset, staged.data(), staged.size());
                         }}
      .run();
}

}  // namespace longarm
