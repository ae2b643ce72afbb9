#include "local/local_mapping.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "memory/gpu/gpu_sharing.hpp"

namespace longarm::detail {

Mapping map_sealed(const Descriptor& file, std::uint64_t size, bool writable) {
  const int seals = check(fcntl(file.get(), F_GET_SEALS), "inspect the server's shared memory");
  struct stat facts {};
  check(fstat(file.get(), &facts), "inspect the server's shared memory");
  if ((seals & F_SEAL_SHRINK) == 0 || static_cast<std::uint64_t>(facts.st_size) < size) {
    fail(Errc::protocol, "the server's shared memory is too small, or could shrink");
  }
  return Mapping::shared(file.get(), size, writable);
}

namespace {

Descriptor duplicate_file(const Descriptor& file, const RegionInfo& region) {
  struct stat facts {};
  check(fstat(file.get(), &facts), "inspect the server's mapped file");
  if (!S_ISREG(facts.st_mode) || region.access != Access::read) {
    fail(Errc::protocol, "the server's mapped file is writable, or isn't a regular file");
  }
  return Descriptor::make([&] { return check(fcntl(file.get(), F_DUPFD_CLOEXEC, 0), "keep a mapped file open"); });
}

}  // namespace

void LocalMapping::read_file(std::uint64_t offset, Bytes into) const {
  const int fd = file_->descriptor.get();
  if (read_file_at(fd, offset, into) && file_->stamp.matches(fd)) return;
  fail(Errc::stale, "the file behind region {} has changed since the server mapped it, or can't be read",
       quote(file_->region_name));
}

void LocalMapping::let_go() noexcept {
  gpu_.reset();
  // The descriptor's number stays taken, so that a read under way doesn't reach another file.
  if (file_) {
    const Descriptor empty(::open("/dev/null", O_RDONLY | O_CLOEXEC));
    if (!empty || dup3(empty.get(), file_->descriptor.get(), O_CLOEXEC) < 0) {
      log(LogLevel::warning, "{}", errno_error("let go of a closed region's file").what());
    }
  }
  // The addresses stay mapped, so that a copy under way doesn't fault.
  region_.drop_pages();
  const Bytes bytes = region_.bytes();
  if (!bytes.empty() && mmap(bytes.data(), bytes.size(), PROT_READ | PROT_WRITE,
                             MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) == MAP_FAILED) {
    log(LogLevel::warning, "{}", errno_error("unmap a closed region").what());
  }
}

std::shared_ptr<std::byte> LocalMapping::view(const local::LocalDescriptors& descriptors, const RegionInfo& region) {
  if (descriptors.file_stamp) {
    fail(Errc::not_supported,
         "region {} is a mapped file, and a view would crash if that were cut short; read it instead",
         quote(region.name));
  }
  const Mapping checked = map_sealed(descriptors.region, region.size, false);
  if (region.size == 0) return nullptr;
  void* const start =
      mmap(nullptr, region.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, descriptors.region.get(), 0);
  if (start == MAP_FAILED) throw errno_error("map a view of a region");
  return {static_cast<std::byte*>(start), [size = region.size](std::byte* bytes) { munmap(bytes, size); }};
}

LocalMapping::LocalMapping(const local::LocalDescriptors& descriptors, const RegionInfo& region, std::uint32_t slot,
                           std::shared_ptr<const memory::ImportedGpuMemory> gpu)
    : gpu_(std::move(gpu)),
      region_(descriptors.file_stamp || gpu_
                  ? Mapping()
                  : map_sealed(descriptors.region, region.size, region.access == Access::read_write)),
      status_(map_sealed(descriptors.status, local::status_page_size, false)),
      owner_(reinterpret_cast<std::uint32_t*>(status_.bytes().data())),
      slot_(reinterpret_cast<std::uint64_t*>(status_.bytes().data() + local::first_slot_offset)),
      region_id_(region.id) {
  if (slot >= local::status_slots) fail(Errc::protocol, "the server named a slot that its status page doesn't have");
  slot_ += slot;
  if (gpu_) {
    const auto page = std::make_shared<Mapping>(map_sealed(descriptors.status, local::status_page_size, false));
    memory::ImportedGpuMemory::unmap_when_revoked(gpu_, [page, slot, id = region_id_] {
      std::byte* const start = page->bytes().data();
      return shows(*reinterpret_cast<std::uint32_t*>(start),
                   reinterpret_cast<std::uint64_t*>(start + local::first_slot_offset)[slot], id);
    });
  }
  if (descriptors.file_stamp) {
    file_ =
        std::make_unique<File>(File{duplicate_file(descriptors.region, region), *descriptors.file_stamp, region.name});
  }
}

}  // namespace longarm::detail
