// Regions that come from files: a copy, or the page cache itself.

#include <fcntl.h>

#include <thread>
#include <vector>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "memory/memfd_writer.hpp"
#include "memory/pin.hpp"
#include "memory/region_memory.hpp"

namespace longarm::detail {
namespace {

/// Null if the file changed meanwhile. It reads to the end, whatever size the file claims, so pipes are copied whole.
std::shared_ptr<RegionMemory> try_load(const std::filesystem::path& path, Access access) {
  const std::string name = quote(path.native());
  const std::string action = "read " + name;
  const Descriptor source(check(::open(path.c_str(), O_RDONLY | O_CLOEXEC), action));
  struct stat facts {};
  check(fstat(source.get(), &facts), action);
  const FileStamp stamp = FileStamp::of(facts);
  if (S_ISREG(facts.st_mode)) stamp.settle(source.get());
  std::uint64_t checked = stamp.size;
  check_memory_available(checked, "a copy of " + name);

  MemfdWriter copy(checked, access);
  // Small enough to be hashed and written while it is in the cache.
  std::vector<std::byte> piece(stamp.size == 0 ? 256_KiB : std::clamp(stamp.size, 4_KiB, 256_KiB));

  while (const std::size_t got = check(TEMP_FAILURE_RETRY(read(source.get(), piece.data(), piece.size())), action)) {
    if (copy.size() + got > checked) {
      checked += 256_MiB;
      check_memory_available(512_MiB, "reading further in " + name);
    }
    copy.append({piece.data(), got});
  }
  if (S_ISREG(facts.st_mode) && !stamp.matches(source.get())) return nullptr;
  std::shared_ptr<RegionMemory> memory = copy.finish();
  memory->executable = (facts.st_mode & S_IXUSR) != 0;
  return memory;
}

/// Waits until a file has stayed the same for a moment, or until `limit`. A writer's pauses are mostly shorter.
void wait_until_quiet(const std::filesystem::path& path, TimePoint limit) {
  std::optional<FileStamp> before;
  for (struct stat facts{}; Clock::now() < limit && stat(path.c_str(), &facts) == 0;) {
    if (std::exchange(before, FileStamp::of(facts)) == FileStamp::of(facts)) return;
    std::this_thread::sleep_for(250ms);
  }
}

}  // namespace

std::shared_ptr<RegionMemory> load_file(const std::filesystem::path& path, Access access) {
  constexpr int most_tries = 3;
  for (int tries = 1;; ++tries) {
    if (auto memory = try_load(path, access)) return memory;
    if (tries == most_tries) {
      fail(Errc::corrupt,
           "file {} changed each of the {} times that it was read; write a new file and rename it "
           "into place, or wait until its writer is done",
           quote(path.native()), most_tries);
    }
    log(LogLevel::info, "file {} changed while it was read; reading it again", quote(path.native()));
    wait_until_quiet(path, Clock::now() + 1s);
  }
}

std::shared_ptr<RegionMemory> unmapped_file(const std::filesystem::path& path) {
  auto memory = std::make_shared<RegionMemory>();
  memory->kind = RegionMemory::Kind::unmapped;
  memory->file_name = std::filesystem::absolute(path);
  struct stat facts {};
  check(stat(path.c_str(), &facts), "map " + quote(path.native()));
  if (!S_ISREG(facts.st_mode))
    fail(Errc::invalid_argument, "cannot map {}: it isn't a regular file", quote(path.native()));
  memory->executable = (facts.st_mode & S_IXUSR) != 0;
  memory->file_stamp = FileStamp::of(facts);
  return memory;
}

std::shared_ptr<RegionMemory> map_file(const std::filesystem::path& path, const std::optional<FileStamp>& expected) {
  const std::string action = "map " + quote(path.native());
  auto memory = std::make_shared<RegionMemory>();
  // Opening a pipe would otherwise wait for its writer.
  memory->descriptor = Descriptor(check(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), action));
  const int fd = memory->descriptor.get();
  struct stat facts {};
  check(fstat(fd, &facts), action);
  if (S_ISDIR(facts.st_mode)) throw errno_error(action, EISDIR);
  // The files of /proc claim to be empty.
  if (std::byte first{}; !S_ISREG(facts.st_mode) || (facts.st_size == 0 && read_file_at(fd, 0, {&first, 1}))) {
    fail(Errc::invalid_argument, "cannot {}: it isn't a regular file of known size; load it instead", action);
  }
  check(fcntl(fd, F_SETFL, 0), action);
  memory->descriptor.keep_in_children();
  // Clients cause the expected ones, and must not use up the descriptors that connections need.
  memory->counted_descriptor = expected ? try_count_descriptor(large_region_size) : count_descriptor();
  if (!memory->counted_descriptor) {
    fail(Errc::host_limit, "the server has too many files open for its clients; close some, or raise its `ulimit -n`");
  }
  memory->kind = RegionMemory::Kind::file;
  memory->file_name = path.native();
  memory->executable = (facts.st_mode & S_IXUSR) != 0;
  memory->file_stamp = FileStamp::of(facts);
  if (!expected) memory->file_stamp->settle(fd);
  if (expected && expected != memory->file_stamp)
    fail(Errc::stale, "the region's file has changed since it was published");
  try {
    memory->mapping = Mapping::shared(fd, memory->file_stamp->size, false);
  } catch (const Error& error) {
    fail(error.errc(), "file {}: {}; load it instead", quote(path.native()), error.what());
  }
  memory->bytes = memory->mapping.bytes();
  return memory;
}

}  // namespace longarm::detail
