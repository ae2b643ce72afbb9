#include "local/local_mapping.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/error.hpp"
#include "base/log.hpp"

namespace longarm::detail {
namespace {

// Touching a mapping past the end of its file would kill the process.
Mapping map_sealed(const Descriptor& file, std::uint64_t size, bool writable) {
  const int seals = check(fcntl(file.get(), F_GET_SEALS), "inspect the server's shared memory");
  struct stat facts {};
  check(fstat(file.get(), &facts), "inspect the server's shared memory");
  if ((seals & F_SEAL_SHRINK) == 0 || static_cast<std::uint64_t>(facts.st_size) < size) {
    fail(Errc::protocol, "the server's shared memory is too small, or could shrink");
  }
  return Mapping::shared(file.get(), size, writable);
}

}  // namespace

void LocalMapping::let_go() noexcept {
  // The addresses stay mapped, so that a copy under way doesn't fault.
  const Bytes bytes = region_.bytes();
  if (!bytes.empty() && mmap(bytes.data(), bytes.size(), PROT_READ | PROT_WRITE,
                             MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) == MAP_FAILED) {
    log(LogLevel::warning, "{}", errno_error("unmap a closed region").what());
  }
}

std::shared_ptr<std::byte> LocalMapping::view(const local::LocalDescriptors& descriptors, const RegionInfo& region) {
  const Mapping checked = map_sealed(descriptors.region, region.size, false);
  if (region.size == 0) return nullptr;
  void* const start =
      mmap(nullptr, region.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, descriptors.region.get(), 0);
  if (start == MAP_FAILED) throw errno_error("map a view of a region");
  return {static_cast<std::byte*>(start), [size = region.size](std::byte* bytes) { munmap(bytes, size); }};
}

LocalMapping::LocalMapping(const local::LocalDescriptors& descriptors, const RegionInfo& region, std::uint32_t slot)
    : region_(map_sealed(descriptors.region, region.size, region.access == Access::read_write)),
      status_(map_sealed(descriptors.status, local::status_page_size, false)),
      owner_(reinterpret_cast<std::uint32_t*>(status_.bytes().data())),
      slot_(reinterpret_cast<std::uint64_t*>(status_.bytes().data() + local::first_slot_offset)),
      region_id_(region.id) {
  if (slot >= local::status_slots) fail(Errc::protocol, "the server named a slot that its status page doesn't have");
  slot_ += slot;
}

}  // namespace longarm::detail
