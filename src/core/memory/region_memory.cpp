#include "memory/region_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/error.hpp"
#include "memory/pin.hpp"

namespace longarm::detail {
namespace {

constexpr int seal_future_write = 0x10;  // F_SEAL_FUTURE_WRITE, which glibc 2.28 doesn't name.

/// Mappings that exist stay writable, but nothing can be written through the descriptor.
void forbid_writing(const Descriptor& memfd) {
  if (fcntl(memfd.get(), F_ADD_SEALS, seal_future_write | F_SEAL_SEAL) == 0) return;
  if (errno != EINVAL) throw errno_error("seal shared memory");
  // Linux has that seal only from 5.1.
  check(fcntl(memfd.get(), F_ADD_SEALS, F_SEAL_SEAL), "seal shared memory");
  check(dup3(reopen_for_reading(memfd).get(), memfd.get(), O_CLOEXEC), "protect shared memory");
}

std::shared_ptr<RegionMemory> memory_of(RegionMemory::Kind kind, Mapping mapping, Access access) {
  auto memory = std::make_shared<RegionMemory>();
  memory->kind = kind;
  memory->bytes = mapping.bytes();
  memory->mapping = std::move(mapping);
  memory->access = access;
  return memory;
}

std::shared_ptr<RegionMemory> share_memfd(Descriptor memfd, std::uint64_t size, Access access, QuotaShare counted) {
  auto memory = memory_of(RegionMemory::Kind::shared, map_and_seal(memfd, size, access), access);
  memfd.keep_in_children();
  memory->descriptor = std::move(memfd);
  memory->counted_descriptor = std::move(counted);
  return memory;
}

// The kernel merges neighbouring anonymous mappings, so these hardly count against vm.max_map_count.
std::shared_ptr<RegionMemory> plain_memory(std::uint64_t size, Access access) {
  return memory_of(RegionMemory::Kind::plain, Mapping::anonymous(size), access);
}

}  // namespace

bool RegionMemory::file_has_changed() const noexcept {
  if (file_stamp && !file_stamp->matches(descriptor.get())) file_changed_ = true;
  return file_changed_;
}

bool RegionMemory::copy(ConstBytes part, std::byte* into) const noexcept {
  return read_file_at(descriptor.get(), static_cast<std::uint64_t>(part.data() - bytes.data()), {into, part.size()});
}

Descriptor create_memfd() {
  return Descriptor::make(
      [] { return check(memfd_create("longarm", MFD_CLOEXEC | MFD_ALLOW_SEALING), "create shared memory"); });
}

Descriptor reopen_for_reading(const Descriptor& memfd) {
  const std::string path = fmt::format("/proc/self/fd/{}", memfd.get());
  return Descriptor::make(
      [&] { return check(::open(path.c_str(), O_RDONLY | O_CLOEXEC), "open a region for reading"); });
}

void resize_memfd(const Descriptor& memfd, std::uint64_t size) {
  check(ftruncate(memfd.get(), static_cast<off_t>(size)), "size shared memory");
}

Mapping map_and_seal(const Descriptor& memfd, std::uint64_t size, Access access) {
  resize_memfd(memfd, size);
  Mapping mapping = Mapping::shared(memfd.get(), size, true);
  const int seals = F_SEAL_SHRINK | F_SEAL_GROW | (access == Access::read ? 0 : F_SEAL_SEAL);
  // Or another user could open a descriptor that is only for reading again, through /proc, for writing.
  check(fchmod(memfd.get(), S_IRUSR), "protect shared memory");
  check(fcntl(memfd.get(), F_ADD_SEALS, seals), "seal shared memory");
  if (access == Access::read) forbid_writing(memfd);
  return mapping;
}

std::shared_ptr<RegionMemory> create_zeroed(std::uint64_t size, Access access) {
  check_memory_available(size, "a region");
  QuotaShare counted = try_count_descriptor(size);
  auto memory = counted ? share_memfd(create_memfd(), size, access, std::move(counted)) : plain_memory(size, access);
  memory->counted_zeros = count_zeroed(size);
  return memory;
}

std::shared_ptr<RegionMemory> adopt_memfd(Descriptor memfd, std::uint64_t size, Access access) {
  if (QuotaShare counted = try_count_descriptor(size))
    return share_memfd(std::move(memfd), size, access, std::move(counted));
  // A copy of a large one would double its memory for a while, to save one mapping.
  if (size >= large_region_size) return memory_of(RegionMemory::Kind::plain, map_and_seal(memfd, size, access), access);
  auto memory = plain_memory(size, access);
  if (!read_file_at(memfd.get(), 0, memory->bytes)) throw errno_error("copy shared memory");
  return memory;
}

}  // namespace longarm::detail
