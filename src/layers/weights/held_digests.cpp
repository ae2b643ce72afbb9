#include "weights/held_digests.hpp"

#include <fmt/format.h>

#include <longarm/gpu.hpp>

#include "base/digest.hpp"

namespace longarm::weights {
namespace {

std::string key_of_part(std::string_view shard_digest, const Block& part) {
  std::string key = fmt::format("{} {} {}", shard_digest, part.from, part.run);
  for (const Axis& axis : part.axes) key += fmt::format(" {} {}", axis.count, axis.from_stride);
  return key;
}

}  // namespace

std::string digest_of_target(const Block& block, ConstBytes target) {
  constexpr std::uint64_t part_size = 1_MiB;
  Block gather{.from = block.to, .run = block.run, .axes = block.axes};
  std::uint64_t packed = block.run;
  std::uint64_t reach = block.run;
  for (auto axis = gather.axes.rbegin(); axis != gather.axes.rend(); packed *= axis->count, ++axis) {
    *axis = {axis->count, axis->to_stride, packed};
    reach += (axis->count - 1) * axis->from_stride;
  }
  gather.simplify();

  std::vector<std::byte> on_host;
  if (is_on_gpu(target)) {
    on_host.resize(reach);
    copy_bytes(on_host, target.subspan(std::exchange(gather.from, 0), reach));
    target = on_host;
  }
  Digest digest;
  std::vector<std::byte> gathered;
  gather.split(part_size, [&](Block part) {
    if (part.axes.empty()) return digest.add(target.subspan(part.from, part.run));
    gathered.resize(part.size());
    part.to = 0;
    part.copy(target.data(), gathered.data());
    digest.add(gathered);
  });
  return digest.text();
}

std::string PartDigests::find(std::string_view shard_digest, const Block& part) const {
  const std::lock_guard lock(mutex_);
  const auto found = digests_.find(key_of_part(shard_digest, part));
  return found != digests_.end() ? found->second : std::string();
}

void PartDigests::add(std::string_view shard_digest, const Block& part, std::string digest) {
  const std::lock_guard lock(mutex_);
  digests_.insert_or_assign(key_of_part(shard_digest, part), std::move(digest));
}

}  // namespace longarm::weights
