#include "memory/region_quota.hpp"

#include <algorithm>
#include <fstream>

#include "base/host.hpp"
#include "base/log.hpp"
#include "base/units.hpp"

namespace longarm::detail {
namespace {

std::atomic<std::uint64_t> region_descriptors = 0;
std::atomic<std::uint64_t> zeroed_bytes = 0;
// What the host had for zeroed regions before any were written. What it has now would count written ones twice.
std::atomic<std::uint64_t> room_for_zeroed = 0;

std::uint64_t mapping_limit() {
  static std::atomic<std::uint64_t> known = 0;
  if (known == 0) {
    std::uint64_t limit = 0;
    std::ifstream("/proc/sys/vm/max_map_count") >> limit;
    known = limit != 0 ? limit : 65530;
  }
  return known;
}

}  // namespace

QuotaShare count_descriptor() { return {region_descriptors, 1}; }

QuotaShare try_count_descriptor(std::uint64_t region_size) {
  const std::uint64_t limit = std::min(descriptor_limit(), mapping_limit());
  QuotaShare counted = count_descriptor();
  if (region_descriptors <= limit / (region_size >= large_region_size ? 2 : 4)) return counted;
  static std::atomic<bool> said = false;
  if (!said.exchange(true)) {
    log(LogLevel::info,
        "regions have their share of this process's {} descriptors or mappings, so clients on this host reach further "
        "ones by rdma or tcp; raise `ulimit -n` and vm.max_map_count",
        limit);
  }
  return {};
}

QuotaShare count_zeroed(std::uint64_t size) {
  QuotaShare counted(zeroed_bytes, size);
  const std::uint64_t total = zeroed_bytes;
  const std::uint64_t before = total - size;
  if (total < large_region_size) return counted;
  if (before < large_region_size) room_for_zeroed = before + available_memory();
  if (before <= room_for_zeroed && total > room_for_zeroed) {
    room_for_zeroed = std::max<std::uint64_t>(room_for_zeroed, available_memory());
    if (total > room_for_zeroed) {
      log(LogLevel::warning,
          "zeroed regions add up to {}, but only {} of memory was available for them; the process may be killed as "
          "they fill, so make them smaller",
          format_size(total), format_size(room_for_zeroed));
    }
  }
  return counted;
}

}  // namespace longarm::detail
