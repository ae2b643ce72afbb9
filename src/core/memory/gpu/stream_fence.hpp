#pragma once

#include "base/clock.hpp"
#include "memory/gpu/gpu.hpp"

namespace longarm::memory {

/// The work that the program had queued on its streams when an operation started.
///
/// The host waits for it, never a stream of the library's. So no copy is queued behind the program's work, and an
/// operation that gives up waits for little.
class StreamFence {
 public:
  /// Notes what is queued on the stream of `bytes`, if they have one, and returns them settled.
  Bytes add(ConstBytes bytes);

  /// Whether all of it is done. It doesn't block. Throws if the work has failed.
  bool passed();
  void wait();

  /// How long to pause before the next look at a GPU that has been busy for `so_far`.
  static Clock::duration pause_after(Clock::duration so_far);

 private:
  struct Destroy {
    Gpu* gpu;
    void operator()(cuda::Event event) const noexcept;
  };

  using Streams = std::vector<std::pair<Gpu*, cuda::Stream>>;

  /// Returns false if the stream can't be used for now, because another is being captured.
  bool note_work(Gpu& gpu, cuda::Stream stream);

  Streams seen_;
  Streams unusable_;
  std::vector<std::unique_ptr<cuda::OpaqueEvent, Destroy>> events_;
};

}  // namespace longarm::memory
