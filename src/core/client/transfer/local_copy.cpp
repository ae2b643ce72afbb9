#include "client/transfer/local_copy.hpp"

#include "base/bulk_copy.hpp"

namespace longarm::detail {
namespace {

/// A copy of this size would only push everything else out of the caches.
constexpr std::uint64_t streamed_size = 32_MiB;

void copy_part(const LocalMapping& mapping, fabric::Opcode opcode, const Extent& part, bool streaming) {
  const bool reading = opcode == fabric::Opcode::read;
  if (!streaming || part.bytes.size() < 4_KiB || mapping.data() == nullptr) {
    return reading ? mapping.read(part.offset, part.bytes) : mapping.write(part.offset, part.bytes);
  }
  std::byte* const mapped = mapping.data() + part.offset;
  copy_streaming(reading ? part.bytes.data() : mapped, reading ? mapped : part.bytes.data(), part.bytes.size());
}

}  // namespace

Task& LocalCopy::start() {
  try {
    region_->check_mapping();
    step_.start(
        region_->peer->network().context().copiers(), scheduler().loop(),
        [this](const std::atomic<bool>& stopping) {
          copy_all(region_->peer->network().context().copiers(), *region_->local, opcode_, extents, stopping);
          region_->check_mapping();
        },
        [this](std::optional<Error> failure) {
          error = std::move(failure);
          end();
        });
    region_->copies.push_back(*this);
  } catch (const Error& why) {
    fail(why);
  }
  return *this;
}

void LocalCopy::copy_all(ThreadPool& pool, const LocalMapping& mapping, fabric::Opcode opcode, ExtentCursor& cursor,
                         const std::atomic<bool>& stopping) {
  const bool streaming = cursor.bytes_left() >= streamed_size;
  std::mutex taking;
  share_among_cores(pool, cursor.bytes_left(), [&] {
    for (std::vector<Extent> parts; !stopping; parts.clear()) {
      std::unique_lock lock(taking);
      cursor.take(slice, parts);
      lock.unlock();
      if (parts.empty()) return;
      for (const Extent& part : parts) copy_part(mapping, opcode, part, streaming);
      end_streaming();
    }
  });
}

void LocalCopy::stop(const Error& why, Duration /*grace*/) {
  error = step_.stop(why);
  end();
}

}  // namespace longarm::detail
