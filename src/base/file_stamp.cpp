#include "base/file_stamp.hpp"

#include <unistd.h>

#include <cerrno>
#include <thread>

#include "base/clock.hpp"
#include "base/error.hpp"

namespace longarm {
namespace {

/// File times come from a coarse clock, so a write within the same tick would leave the stamp as it is.
void wait_for_next_tick(const FileStamp& stamp) {
  timespec now{};
  if (clock_gettime(CLOCK_REALTIME_COARSE, &now) != 0) return;
  if (stamp.modified_seconds < now.tv_sec - 1 || stamp.modified_seconds > now.tv_sec + 1) return;
  const auto ahead = std::chrono::seconds(stamp.modified_seconds - now.tv_sec) +
                     std::chrono::nanoseconds(stamp.modified_nanoseconds - now.tv_nsec);
  if (ahead >= 0ns && ahead <= longest_tick) std::this_thread::sleep_for(ahead + longest_tick);
}

}  // namespace

bool FileStamp::matches(int fd) const noexcept {
  struct stat facts {};
  return fstat(fd, &facts) == 0 && of(facts) == *this;
}

void FileStamp::settle(int fd) const {
  wait_for_next_tick(*this);
  // A long `write` that has moved the time on already may still be copying. This seek waits for it where the
  // file system takes its inode lock to seek, as ext4 and tmpfs do. A file that can't seek so has nothing to wait for.
  if (lseek(fd, 0, SEEK_DATA) > 0) check(lseek(fd, 0, SEEK_SET), "rewind a file");
}

bool read_file_at(int fd, std::uint64_t offset, Bytes into) noexcept {
  for (std::size_t done = 0; done < into.size();) {
    const ssize_t count = pread(fd, into.data() + done, into.size() - done, static_cast<off_t>(offset + done));
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
    if (count > 0) done += static_cast<std::size_t>(count);
  }
  return true;
}

}  // namespace longarm
