#include "memory/gpu/copy_queue.hpp"

#include <utility>

namespace longarm::memory {
namespace {

constexpr const char* copying = "copy GPU memory";
/// Shorter copies of one length that lie at even distances are given to the driver as one.
constexpr std::size_t longest_row = 256_KiB;
constexpr std::size_t largest_pitch = INT32_MAX;

}  // namespace

CopyQueue::~CopyQueue() {
  if (cuda::inherited()) return;
  for (const auto& [gpu, stream] : busy_) {
    gpu->tear_down(copying, [own = stream](const cuda::Driver& driver) { return driver.cuStreamSynchronize(own); });
  }
}

void CopyQueue::add(std::byte* to, const std::byte* from, std::size_t size) {
  if (size == 0 || extend(to, from, size)) return;
  flush();
  rows_ = {to, from, size, 1};
}

bool CopyQueue::Allocation::holds(const std::byte* first, const std::byte* last, std::size_t size) {
  if (!is_on_gpu(first) || !is_on_gpu(last)) return is_on_gpu(first) == is_on_gpu(last);
  if (cuda_address(first) - begin >= length) {
    const Gpu::Current current(Gpu::of(first));
    // If it can't say, the rows go one by one.
    if (cuda::driver().cuMemGetAddressRange(&begin, &length, cuda_address(first)) != cuda::success) length = 0;
  }
  return cuda_address(last) + size - begin <= length;
}

bool CopyQueue::extend(std::byte* to, const std::byte* from, std::size_t size) {
  if (rows_.count == 0 || size != rows_.size || size >= longest_row) return false;
  const auto distance = [](const void* first, const void* second) {
    return reinterpret_cast<std::uintptr_t>(second) - reinterpret_cast<std::uintptr_t>(first);
  };
  const std::size_t to_distance = distance(rows_.to, to);
  const std::size_t from_distance = distance(rows_.from, from);
  if (rows_.count == 1) {
    if (std::min(to_distance, from_distance) < size || std::max(to_distance, from_distance) > largest_pitch)
      return false;
    rows_.to_pitch = to_distance;
    rows_.from_pitch = from_distance;
  }
  if (to_distance != rows_.count * rows_.to_pitch || from_distance != rows_.count * rows_.from_pitch ||
      !target_.holds(rows_.to, to, size) || !source_.holds(rows_.from, from, size)) {
    return false;
  }
  ++rows_.count;
  return true;
}

void CopyQueue::flush() {
  const Rows rows = std::exchange(rows_, {});
  if (rows.count == 0) return;
  Gpu& gpu = Gpu::of(is_on_gpu(rows.to) ? rows.to : rows.from);
  const cuda::Driver& driver = cuda::driver();
  const Gpu::Current current(gpu);
  if (is_on_gpu(rows.to) && is_on_gpu(rows.from)) gpu.reach(Gpu::of(rows.from));
  const cuda::Stream stream = stream_on(gpu);
  if (rows.count == 1 || (rows.to_pitch == rows.size && rows.from_pitch == rows.size)) {
    return cuda::check(
        driver.cuMemcpyAsync(cuda_address(rows.to), cuda_address(rows.from), rows.size * rows.count, stream), copying);
  }
  const cuda::Copy2D copy{.from{.device = cuda_address(rows.from), .pitch = rows.from_pitch},
                          .to{.device = cuda_address(rows.to), .pitch = rows.to_pitch},
                          .width = rows.size,
                          .height = rows.count};
  const cuda::Status status = driver.cuMemcpy2DAsync(&copy, stream);
  if (status != cuda::invalid_value) return cuda::check(status, copying);
  // Within a GPU, the driver may refuse a pitch that it didn't choose.
  for (std::size_t row = 0; row < rows.count; ++row) {
    cuda::check(driver.cuMemcpyAsync(copy.to.device + row * rows.to_pitch, copy.from.device + row * rows.from_pitch,
                                     rows.size, stream),
                copying);
  }
}

cuda::Stream CopyQueue::stream_on(Gpu& gpu) {
  for (const auto& [its_gpu, stream] : busy_) {
    if (its_gpu == &gpu) return stream;
  }
  return busy_.emplace_back(&gpu, gpu.next_stream()).second;
}

bool CopyQueue::settle(bool waiting) {
  flush();
  for (; !busy_.empty(); busy_.pop_back()) {
    const auto [gpu, stream] = busy_.back();
    const cuda::Driver& driver = cuda::driver();
    const Gpu::Current current(*gpu);
    const cuda::Status status = waiting ? driver.cuStreamSynchronize(stream) : driver.cuStreamQuery(stream);
    if (status == cuda::not_ready) return false;
    cuda::check(status, copying);
  }
  return true;
}

bool CopyQueue::done() { return settle(false); }

void CopyQueue::wait() { settle(true); }

}  // namespace longarm::memory
