#include "memory/gpu/stream_fence.hpp"

#include <algorithm>
#include <thread>
#include "base/error.hpp"

namespace longarm::memory {
namespace {

constexpr const char* waiting_for_stream = "wait for the work on the GPU's stream";

}  // namespace

void StreamFence::Destroy::operator()(cuda::Event event) const noexcept {
  gpu->tear_down("destroy a GPU event", [&](const cuda::Driver& driver) { return driver.cuEventDestroy(event); });
}

Bytes StreamFence::add(ConstBytes bytes) {
  const std::optional<cuda::Stream> stream = stream_of(bytes.data());
  if (!stream || bytes.empty()) return settled(bytes);
  Gpu& gpu = Gpu::of(bytes.data());
  if (std::ranges::find(seen_, std::pair(&gpu, *stream)) != seen_.end()) return settled(bytes);
  seen_.emplace_back(&gpu, *stream);

  if (!note_work(gpu, *stream)) unusable_.emplace_back(&gpu, *stream);
  return settled(bytes);
}

bool StreamFence::note_work(Gpu& gpu, cuda::Stream stream) {
  const cuda::Driver& driver = cuda::driver();
  const Gpu::Current current(gpu);
  if (stream == every_stream()) {
    cuda::check(driver.cuCtxSynchronize(), waiting_for_stream);
    return true;
  }
  // This may not be the thread whose default stream was meant, but the legacy stream waits for that of every thread.
  const bool per_thread = reinterpret_cast<std::uintptr_t>(stream) == cuda::per_thread_stream;
  if (per_thread) stream = reinterpret_cast<cuda::Stream>(cuda::legacy_stream);

  // Any other use of the legacy stream would spoil the graph that a blocking stream is being captured into.
  int capturing = 0;
  cuda::Status status = driver.cuStreamIsCapturing(stream, &capturing);
  if (status == cuda::capture_implicit) return false;
  cuda::check(status, waiting_for_stream);
  if (capturing != 0)
    fail(Errc::invalid_argument,
         "the memory's stream is being captured, and a transfer can't be a part of a CUDA graph");

  cuda::Context context = nullptr;  // An event must be of its stream's context, which may be another GPU's.
  cuda::check(driver.cuStreamGetCtx(stream, &context), waiting_for_stream);
  const Gpu::Current of_stream(context);
  status = per_thread ? cuda::not_ready : driver.cuStreamQuery(stream);
  if (status != cuda::not_ready) {
    cuda::check(status, waiting_for_stream);
    return true;
  }
  cuda::Event event = nullptr;
  cuda::check(driver.cuEventCreate(&event, cuda::event_disable_timing), waiting_for_stream);
  events_.emplace_back(event, Destroy{&gpu});
  cuda::check(driver.cuEventRecord(event, stream), waiting_for_stream);
  return true;
}

bool StreamFence::passed() {
  for (; !unusable_.empty(); unusable_.pop_back()) {
    if (!note_work(*unusable_.back().first, unusable_.back().second)) return false;
  }
  for (; !events_.empty(); events_.pop_back()) {
    const Gpu::Current current(*events_.back().get_deleter().gpu);
    const cuda::Status status = cuda::driver().cuEventQuery(events_.back().get());
    if (status == cuda::not_ready) return false;
    cuda::check(status, waiting_for_stream);
  }
  return true;
}

void StreamFence::wait() {
  const TimePoint start = Clock::now();
  while (!passed()) std::this_thread::sleep_for(pause_after(Clock::now() - start));
}

Clock::duration StreamFence::pause_after(Clock::duration so_far) {
  return std::clamp<Clock::duration>(so_far / 8, 20us, 1ms);
}

}  // namespace longarm::memory
