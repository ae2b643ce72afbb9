#include "base/mapping.hpp"

#include <sys/mman.h>

#include <algorithm>
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/units.hpp"

namespace longarm {

Mapping::Mapping(std::size_t size, int protection, int flags, int fd) {
  if (size == 0) return;
  void* start = mmap(nullptr, size, protection, flags, fd, 0);
  if (start == MAP_FAILED) {
    const int reason = errno;
    throw errno_error("map " + format_size(size) + " of memory", reason);
  }
  bytes_ = {start, size};
  if (size >= 2_MiB && madvise(start, size, MADV_HUGEPAGE) < 0) {
    log(LogLevel::debug, "no huge pages: {}", describe_errno(errno));
  }
}

Mapping Mapping::anonymous(std::size_t size) { return {size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1}; }

Mapping Mapping::shared(int fd, std::size_t size, bool writable) {
  return {size, writable ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED, fd};
}

void Mapping::drop_pages() const noexcept {
  constexpr std::size_t step = 8_MiB;
  if (bytes_.size() <= step) return;
  for (std::size_t at = 0; at < bytes_.size(); at += step) {
    if (madvise(bytes_.data() + at, std::min(step, bytes_.size() - at), MADV_DONTNEED) < 0) return;  // They are locked.
  }
}

Mapping::~Mapping() {
  drop_pages();
  if (!bytes_.empty() && munmap(bytes_.data(), bytes_.size()) < 0) {
    log(LogLevel::error, "cannot unmap memory: errno {}", errno);
  }
}

}  // namespace longarm
