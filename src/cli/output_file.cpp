#include "cli/output_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <atomic>
#include <csignal>
#include <filesystem>

#include "base/error.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "cli/process.hpp"

namespace longarm::cli {
namespace {

// The hidden name that the output has for now, if any, where a signal handler can reach it.
std::atomic<int> draft_folder{-1};
std::array<char, 32> draft_name{};

void remove_draft() {
  if (const int folder = draft_folder.exchange(-1); folder >= 0) unlinkat(folder, draft_name.data(), 0);
}

void remove_draft_and_die(int signal) {
  remove_draft();
  die_of(signal);
}

const char* name_draft(int folder) {
  draft_name = {};
  fmt::format(".longarm-{:016x}", random_id()).copy(draft_name.data(), draft_name.size() - 1);
  draft_folder = folder;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    if (std::signal(signal, remove_draft_and_die) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
  return draft_name.data();
}

/// Follows links to the name that is to be replaced. Nothing if they lead to a descriptor, as /dev/stdout does.
std::optional<std::filesystem::path> follow_links(std::filesystem::path path) {
  std::error_code error;
  while (std::filesystem::is_symlink(path, error)) {
    const std::filesystem::path folder = std::filesystem::canonical(std::filesystem::absolute(path).parent_path());
    if (folder.string().starts_with("/proc/")) return std::nullopt;
    path = folder / std::filesystem::read_symlink(path);
  }
  return path;
}

}  // namespace

Descriptor open_draft(int folder, const std::string& leaf, bool unnamed, const std::function<const char*()>& take_name,
                      const std::string& action) {
  struct stat old {};
  const bool replaces = fstatat(folder, leaf.c_str(), &old, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(old.st_mode);
  const mode_t mode = replaces ? old.st_mode & 0777 : 0666;

  // A file with no name vanishes however the process ends. NFS has none.
  int fd = unnamed ? openat(folder, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode) : -1;
  if (!unnamed || (fd < 0 && errno == EOPNOTSUPP)) {
    fd = openat(folder, take_name(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
  }
  Descriptor draft(check(fd, action));
  if (replaces) {
    // Only root may give a file away, and some file systems keep neither owners nor modes.
    std::ignore = fchown(fd, old.st_uid, old.st_gid);
    std::ignore = fchmod(fd, mode);
  }
  return draft;
}

int link_draft(const Descriptor& draft, int folder, const char* name) {
  std::array<char, 32> path{};
  fmt::format_to_n(path.data(), path.size() - 1, "/proc/self/fd/{}", draft.get());
  return linkat(AT_FDCWD, path.data(), folder, name, AT_SYMLINK_FOLLOW);
}

void check_written(const Descriptor& file, const std::string& action) {
  check(::close(check(fcntl(file.get(), F_DUPFD_CLOEXEC, 0), action)), action);
}

OutputFile::OutputFile(const std::string& path)
    : name_(is_standard_output(path) ? "standard output" : quote(path)), action_("write " + name_) {
  if (is_standard_output(path)) {
    fd_ = Descriptor(check(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0), action_));
    return;
  }
  struct stat existing {};
  const bool exists = stat(path.c_str(), &existing) == 0;
  if (!exists && errno != ENOENT) throw errno_error(action_);  // Such as a loop of links.
  const auto target = follow_links(path);
  if (!target || (exists && !S_ISREG(existing.st_mode))) {
    const int append = S_ISREG(existing.st_mode) ? O_APPEND : 0;
    fd_ = Descriptor(check(::open(path.c_str(), O_WRONLY | O_NOCTTY | O_CLOEXEC | append), action_));
    return;
  }
  if (exists) check(faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS), action_);
  folder_ = Descriptor(check(::open(("." / *target).parent_path().c_str(), folder_flags), action_));
  leaf_ = target->filename();
  const auto take_name = [this] { return name_draft(folder_.get()); };
  fd_ = open_draft(folder_.get(), leaf_, true, take_name, action_);
}

OutputFile::~OutputFile() { remove_draft(); }

void OutputFile::write(ConstBytes bytes) const { write_all(fd_.get(), bytes, name_); }

void OutputFile::commit() {
  check_written(fd_, action_);
  if (!folder_) return;
  if (draft_folder < 0) {
    if (link_draft(fd_, folder_.get(), leaf_.c_str()) == 0) return;
    if (errno != EEXIST) throw errno_error(action_);
    check(link_draft(fd_, folder_.get(), name_draft(folder_.get())), action_);
  }
  check(renameat(folder_.get(), draft_name.data(), folder_.get(), leaf_.c_str()), action_);
  draft_folder = -1;
}

}  // namespace longarm::cli
