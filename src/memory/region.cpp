#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <vector>

#include "base/digest.hpp"
#include "base/error.hpp"
#include "base/internal.hpp"
#include "base/text.hpp"
#include "memory/pin.hpp"
#include "memory/region_memory.hpp"

namespace longarm {
namespace detail {
namespace {

void resize(const Descriptor& file, std::uint64_t size) {
  check(ftruncate(file.get(), static_cast<off_t>(size)), "size shared memory");
}

Descriptor create_memfd(std::uint64_t size) {
  Descriptor file(check(memfd_create("longarm", MFD_CLOEXEC | MFD_ALLOW_SEALING), "create shared memory"));
  resize(file, size);
  return file;
}

RegionMemory map_and_seal(Descriptor file, std::uint64_t size, Access access) {
  Mapping mapping = Mapping::shared(file.get(), size, true);
  const int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL | (access == Access::read ? F_SEAL_FUTURE_WRITE : 0);
  check(fcntl(file.get(), F_ADD_SEALS, seals), "seal shared memory");
  const Bytes bytes = mapping.bytes();
  return {
      .owner{}, .file = std::move(file), .mapping = std::move(mapping), .bytes = bytes, .access = access, .digest{}};
}

/// Where the host gives shared memory huge pages only on request, `write` gets none: a mapping has to ask first.
void ask_for_huge_pages(ConstBytes mapped, std::uint64_t from, std::uint64_t to) {
  constexpr std::uint64_t huge_page = 2_MiB;
  for (std::uint64_t at = (from + huge_page - 1) / huge_page * huge_page; at < to && at + huge_page <= mapped.size();
       at += huge_page) {
    [[maybe_unused]] const std::byte touched = *static_cast<const volatile std::byte*>(&mapped[at]);
  }
}

// It reads to the end, whatever size the file claims, so pipes and files that change are copied whole.
RegionMemory load_file(const std::filesystem::path& path, Access access) {
  const std::string name = quote(path.native());
  const std::string action = "read " + name;
  const Descriptor source(check(::open(path.c_str(), O_RDONLY | O_CLOEXEC), action));
  struct stat facts {};
  check(fstat(source.get(), &facts), action);
  std::uint64_t checked = facts.st_size;
  check_memory_available(checked, "a copy of " + name);

  Digest digest;
  Descriptor copy = create_memfd(checked);
  const Mapping expected = Mapping::shared(copy.get(), checked, false);
  std::vector<std::byte> piece(256_KiB);  // Small enough to be hashed and written while it is in the cache.
  std::uint64_t size = 0;
  while (const std::size_t got = check(TEMP_FAILURE_RETRY(read(source.get(), piece.data(), piece.size())), action)) {
    ask_for_huge_pages(expected.bytes(), size, size + got);
    size += got;
    if (size > checked) {
      checked += 256_MiB;
      check_memory_available(512_MiB, "reading further in " + name);
    }
    if (access == Access::read) digest.add({piece.data(), got});
    write_all(copy.get(), {piece.data(), got}, "shared memory");
  }
  resize(copy, size);
  RegionMemory memory = map_and_seal(std::move(copy), size, access);
  if (access == Access::read) memory.digest = digest.text();
  return memory;
}

}  // namespace

RegionMemory create_shared_memory(std::uint64_t size, Access access) {
  check_memory_available(size, "a region");
  return map_and_seal(create_memfd(size), size, access);
}

}  // namespace detail

Region Region::create(std::uint64_t size, Access access) {
  return Region(std::make_shared<detail::RegionMemory>(detail::create_shared_memory(size, access)));
}

Region Region::load(const std::filesystem::path& file, Access access) {
  return Region(std::make_shared<detail::RegionMemory>(detail::load_file(file, access)));
}

Region Region::wrap_bytes(ConstBytes memory, Access access, bool constant, std::shared_ptr<const void> owner) {
  if (constant && access == Access::read_write) {
    fail(Errc::invalid_argument, "constant memory can't be wrapped for writing; use Access::read");
  }
  auto wrapped = std::make_shared<detail::RegionMemory>();
  wrapped->bytes = {const_cast<std::byte*>(memory.data()), memory.size()};
  wrapped->access = access;
  wrapped->owner = std::move(owner);
  return Region(std::move(wrapped));
}

Bytes Region::bytes() const { return memory_->bytes; }

Access Region::access() const { return memory_->access; }

std::string Region::digest() const { return memory_->digest; }

}  // namespace longarm
