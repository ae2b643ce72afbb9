#include "memory/file_stamp.hpp"

#include <unistd.h>

#include <cerrno>
#include <thread>

#include "base/clock.hpp"

namespace longarm::detail {

bool FileStamp::matches(int fd) const noexcept {
  struct stat facts {};
  return fstat(fd, &facts) == 0 && of(facts) == *this;
}

void FileStamp::wait_for_next_tick() const {
  timespec now{};
  if (clock_gettime(CLOCK_REALTIME_COARSE, &now) != 0) return;
  if (modified_seconds < now.tv_sec - 1 || modified_seconds > now.tv_sec + 1) return;
  const auto ahead = std::chrono::seconds(modified_seconds - now.tv_sec) +
                     std::chrono::nanoseconds(modified_nanoseconds - now.tv_nsec);
  if (ahead >= 0ns && ahead <= longest_tick) std::this_thread::sleep_for(ahead + longest_tick);
}

bool read_file_at(int fd, std::uint64_t offset, Bytes into) noexcept {
  for (std::size_t done = 0; done < into.size();) {
    const ssize_t count = pread(fd, into.data() + done, into.size() - done, static_cast<off_t>(offset + done));
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
    if (count > 0) done += static_cast<std::size_t>(count);
  }
  return true;
}

}  // namespace longarm::detail
