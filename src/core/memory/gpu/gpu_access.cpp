#include "memory/gpu/gpu_access.hpp"

#include "memory/gpu/copy_queue.hpp"
#include "memory/gpu/pinned_piece.hpp"

namespace longarm::memory {
namespace {

class PieceStage final : public fabric::GpuStage {
 public:
  explicit PieceStage(Gpu& gpu) : piece_(gpu, size, true) { static_assert(size == PinnedPiece::large); }

  [[nodiscard]] std::byte* data() const override { return piece_.bytes().data(); }
  void add_copy(std::byte* to, const std::byte* from, std::size_t length) override {
    copies_.add(to, from, length);
    unstarted_ += length;
    if (unstarted_ < 256_KiB) return;
    copies_.flush();  // They run while the thread goes on with its socket.
    unstarted_ = 0;
  }
  void wait() override {
    copies_.wait();
    unstarted_ = 0;
  }

 private:
  PinnedPiece piece_;
  CopyQueue copies_;
  std::size_t unstarted_ = 0;
};

class CudaAccess final : public fabric::GpuAccess {
 public:
  [[nodiscard]] std::unique_ptr<fabric::GpuStage> borrow_stage(const std::byte* memory) const override {
    return std::make_unique<PieceStage>(Gpu::of(memory));
  }

  [[nodiscard]] void* address(const std::byte* memory) const override {
    return reinterpret_cast<void*>(cuda_address(memory));
  }

  [[nodiscard]] Descriptor export_pages(ConstBytes pages) const override {
    const Gpu::Current current(Gpu::of(pages.data()));
    int fd = -1;
    const cuda::Status status = cuda::driver().cuMemGetHandleForAddressRange(&fd, cuda_address(pages.data()),
                                                                             pages.size(), cuda::dma_buf_handle, 0);
    return Descriptor(status == cuda::success ? fd : -1);
  }
};

}  // namespace

const fabric::GpuAccess& gpu_access() {
  static constexpr CudaAccess access;
  return access;
}

}  // namespace longarm::memory
