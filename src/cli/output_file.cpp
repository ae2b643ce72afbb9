#include "cli/output_file.hpp"

#include <fcntl.h>

#include <array>
#include <atomic>
#include <csignal>
#include <filesystem>

#include "base/error.hpp"
#include "base/random.hpp"
#include "base/text.hpp"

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
  std::signal(signal, SIG_DFL);
  std::raise(signal);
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

constexpr int folder_flags = O_PATH | O_DIRECTORY | O_CLOEXEC;

}  // namespace

bool stays_inside(std::string_view relative) {
  const std::string enclosed = fmt::format("/{}/", relative);
  const auto has = [&](std::string_view part) { return enclosed.find(part) != std::string::npos; };
  return !has("//") && !has("/./") && !has("/../") && !has({"\0", 1});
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
  begin_replacement();
}

OutputFile::OutputFile(const std::string& folder, std::string_view relative)
    : name_(quote((std::filesystem::path(folder) / "").string().append(relative))), action_("write " + name_) {
  if (!stays_inside(relative)) fail(Errc::access_denied, "cannot {}: it is outside {}", action_, quote(folder));
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) throw errno_error("make folder " + quote(folder), error.value());
  folder_ = Descriptor(check(::open(folder.c_str(), folder_flags), action_));

  const std::filesystem::path path(relative);
  for (const std::filesystem::path& part : path.parent_path()) {
    if (mkdirat(folder_.get(), part.c_str(), 0777) < 0 && errno != EEXIST) throw errno_error(action_);
    const int inner = openat(folder_.get(), part.c_str(), folder_flags | O_NOFOLLOW);
    if (inner < 0 && errno == ENOTDIR) {
      fail(Errc::access_denied, "cannot {}: {} is a file or a symbolic link, not a folder; remove it", action_,
           quote(part.string()));
    }
    folder_ = Descriptor(check(inner, action_));
  }
  leaf_ = path.filename();
  begin_replacement();
}

OutputFile::~OutputFile() { remove_draft(); }

void OutputFile::begin_replacement() {
  struct stat old {};
  const bool replaces = fstatat(folder_.get(), leaf_.c_str(), &old, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(old.st_mode);
  const mode_t mode = replaces ? old.st_mode & 0777 : 0666;

  // A file with no name vanishes however the process ends. NFS has none, so there it gets a hidden name.
  int fd = openat(folder_.get(), ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  if (fd < 0 && errno == EOPNOTSUPP) {
    fd = openat(folder_.get(), name_draft(folder_.get()), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
  }
  fd_ = Descriptor(check(fd, action_));
  if (!replaces) return;
  // Only root may give a file away, and some file systems keep neither owners nor modes.
  std::ignore = fchown(fd, old.st_uid, old.st_gid);
  std::ignore = fchmod(fd, mode);
}

void OutputFile::write(ConstBytes bytes) const { write_all(fd_.get(), bytes, name_); }

void OutputFile::commit() {
  // Network file systems report a failed write when a descriptor is closed.
  check(::close(check(fcntl(fd_.get(), F_DUPFD_CLOEXEC, 0), action_)), action_);
  if (!folder_) return;
  if (draft_folder < 0) {
    const std::string unnamed = fmt::format("/proc/self/fd/{}", fd_.get());
    if (linkat(AT_FDCWD, unnamed.c_str(), folder_.get(), leaf_.c_str(), AT_SYMLINK_FOLLOW) == 0) return;
    if (errno != EEXIST) throw errno_error(action_);
    check(linkat(AT_FDCWD, unnamed.c_str(), folder_.get(), name_draft(folder_.get()), AT_SYMLINK_FOLLOW), action_);
  }
  check(renameat(folder_.get(), draft_name.data(), folder_.get(), leaf_.c_str()), action_);
  draft_folder = -1;
}

}  // namespace longarm::cli
