#include "files/input_file.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include <array>
#include <cstring>

#include "base/error.hpp"
#include "base/file_stamp.hpp"
#include "base/text.hpp"
#include "files/folder_walk.hpp"

namespace longarm::files {

InputFile::InputFile(const std::string& path) {
  const bool standard = path.empty() || path == "-";
  name_ = standard ? "standard input" : quote(path);
  const std::string action = "read " + name_;
  fd_ = Descriptor(
      check(standard ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : ::open(path.c_str(), O_RDONLY | O_CLOEXEC), action));

  check(fstat(fd_.get(), &opened_), action);
  const struct stat& file = opened_;
  if (S_ISDIR(file.st_mode)) throw errno_error(action, EISDIR);
  if (S_ISBLK(file.st_mode) || (S_ISREG(file.st_mode) && file.st_size > 0)) {  // Files in /proc claim to be empty.
    const off_t start = check(lseek(fd_.get(), 0, SEEK_CUR), action);
    const off_t end = check(lseek(fd_.get(), 0, SEEK_END), action);
    FileStamp::of(file).settle(fd_.get());
    check(lseek(fd_.get(), start, SEEK_SET), action);
    length_ = std::max(start, end) - start;
  }
}

std::string InputFile::version() const { return file_version(opened_); }

bool InputFile::ready() const { return length_ || wait_until_ready(0); }

bool InputFile::wait_until_ready(int timeout_ms) const {
  pollfd readable{fd_.get(), POLLIN, 0};
  return poll(&readable, 1, timeout_ms) > 0;
}

std::size_t InputFile::read(Bytes into) {
  while (true) {
    const ssize_t count = ::read(fd_.get(), into.data(), into.size());
    if (count >= 0) {
      check_unchanged();
      return count;
    }
    const int reason = errno;
    if (reason == EINTR || (reason == EAGAIN && wait_until_ready(-1))) continue;
    throw errno_error("read " + name_, reason);
  }
}

void InputFile::check_unchanged() const {
  if (!length_ || !S_ISREG(opened_.st_mode) || FileStamp::of(opened_).matches(fd_.get())) return;
  fail(Errc::corrupt, "{} changed while it was read; try again once its writer is done", name_);
}

std::uint64_t InputFile::add_to(Digest& digest, std::uint64_t most) {
  std::array<std::byte, 128_KiB> piece;
  std::uint64_t added = 0;
  for (std::size_t count = 1; count > 0 && added < most; added += count) {
    count = read(piece);
    digest.add(ConstBytes(piece).first(count));
  }
  return added;
}

std::string InputFile::digest() {
  Digest all;
  add_to(all, UINT64_MAX);
  return all.text();
}

InputFile::Contents InputFile::read_all(std::uint64_t limit) {
  Mapping memory = Mapping::anonymous(std::min(length_.value_or(1_MiB), limit) + 1);
  std::size_t filled = 0;
  while (filled <= limit) {
    if (filled == memory.bytes().size()) {
      Mapping larger = Mapping::anonymous(std::min<std::uint64_t>(filled * 8, limit) + 1);
      std::memcpy(larger.bytes().data(), memory.bytes().data(), filled);
      memory = std::move(larger);
    }
    const std::size_t count = read(memory.bytes().subspan(filled));
    if (count == 0) break;
    filled += count;
  }
  const ConstBytes bytes = memory.bytes().first(filled);
  return {std::move(memory), bytes};
}

}  // namespace longarm::files
