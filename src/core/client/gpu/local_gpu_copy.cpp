#include "client/gpu/local_gpu_copy.hpp"

#include "client/transfer/local_copy.hpp"
#include "memory/gpu/copy_queue.hpp"
#include "memory/gpu/staged_copy.hpp"

namespace longarm::detail {
namespace {

auto parts_of(ExtentCursor& cursor, const std::atomic<bool>& stopping) {
  return [&cursor, &stopping](std::uint64_t room, std::vector<Extent>& parts) {
    if (!stopping) cursor.take(room, parts);
  };
}

}  // namespace

void LocalGpuCopy::advance() {
  step_.start(
      peer().network().context().copiers(), scheduler().loop(),
      [this](const std::atomic<bool>& stopping) {
        region_->info.on_gpu ? copy_with_gpu_region(stopping) : copy_with_host_region(stopping);
        region_->check_mapping();
      },
      [this](std::optional<Error> failure) {
        error = std::move(failure);
        end();
      });
}

void LocalGpuCopy::stop(const Error& why, Duration /*grace*/) {
  error = step_.stop(why);
  end();
}

void LocalGpuCopy::copy_with_host_region(const std::atomic<bool>& stopping) {
  region_->check_mapping();
  const LocalMapping& mapping = *region_->local;
  LocalCopy::copy_all(region_->peer->network().context().copiers(), mapping, opcode_, on_host_, stopping);
  memory::StagedCopy{.to_gpu = reading(),
                     .size = on_gpu_.bytes_left(),
                     .next = parts_of(on_gpu_, stopping),
                     .gpu_side = [](const Extent& part) { return part.bytes.data(); },
                     .host_side =
                         [&](const Extent& part, Bytes staged) {
                           reading() ? mapping.read(part.offset, staged) : mapping.write(part.offset, staged);
                         }}
      .run();
}

void LocalGpuCopy::copy_with_gpu_region(const std::atomic<bool>& stopping) {
  const memory::ImportedGpuMemory& imported = region_->local->gpu();
  const memory::ImportedGpuMemory::Use in_use = imported.use(!reading());
  region_->check_mapping();
  const auto in_region = [start = imported.bytes().data()](const Extent& part) { return start + part.offset; };

  memory::CopyQueue copies;
  for (std::vector<Extent> parts; on_gpu_.bytes_left() > 0 && !stopping; parts.clear()) {
    on_gpu_.take(1_GiB, parts);
    for (const Extent& part : parts) {
      reading() ? copies.add(part.bytes.data(), in_region(part), part.bytes.size())
                : copies.add(in_region(part), part.bytes.data(), part.bytes.size());
    }
  }
  copies.wait();
  memory::StagedCopy{.to_gpu = !reading(),
                     .size = on_host_.bytes_left(),
                     .next = parts_of(on_host_, stopping),
                     .gpu_side = in_region,
                     .host_side =
                         [&](const Extent& part, Bytes staged) {
                           reading() ? std::memcpy(part.bytes.data(), staged.data(), staged.size())
                                     : std::memcpy(staged.data(), part.bytes.data(), staged.size());
                         }}
      .run();
}

}  // namespace longarm::detail
