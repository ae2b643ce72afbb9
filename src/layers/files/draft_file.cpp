#include "files/draft_file.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/random.hpp"
#include "base/text.hpp"

namespace longarm::files {

DraftFile::DraftFile(const std::filesystem::path& path, mode_t mode, std::string hidden_name)
    : name_(quote(path.string())), leaf_(path.filename()), hidden_(std::move(hidden_name)) {
  const std::string action = "write " + name_;
  folder_ = Descriptor(check(::open(("." / path).parent_path().c_str(), folder_flags), action));
  if (unlinkat(folder_.get(), hidden_.c_str(), 0) < 0 && errno != ENOENT) throw errno_error(action);
  // Never wider than the file that it replaces, even for a moment.
  if (struct stat old{}; fstatat(folder_.get(), leaf_.c_str(), &old, 0) == 0) mode = old.st_mode & 0777;
  int fd = openat(folder_.get(), ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  if (fd < 0 && errno == EOPNOTSUPP) {
    is_named_ = true;
    fd = openat(folder_.get(), hidden_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
  }
  file_ = Descriptor(check(fd, action));
  inherit_mode(fd, folder_.get(), leaf_.c_str());
}

void DraftFile::write(ConstBytes bytes) {
  write_all(file_.get(), bytes, name_);
  unflushed_ += bytes.size();
  if (unflushed_ < 32_MiB) return;
  unflushed_ = 0;
  start_flush(file_.get());
}

void DraftFile::flush_and_name() {
  check(fsync(file_.get()), "write " + name_);
  if (is_named_.exchange(true)) return;
  const std::string unnamed = fmt::format("/proc/self/fd/{}", file_.get());
  check(linkat(AT_FDCWD, unnamed.c_str(), folder_.get(), hidden_.c_str(), AT_SYMLINK_FOLLOW), "write " + name_);
}

void DraftFile::commit() {
  flush_and_name();
  check(renameat(folder_.get(), hidden_.c_str(), folder_.get(), leaf_.c_str()), "write " + name_);
  is_named_ = false;
  flush_folder(folder_.get(), "write " + name_);
}

bool DraftFile::commit_if_new() {
  flush_and_name();
  if (linkat(folder_.get(), hidden_.c_str(), folder_.get(), leaf_.c_str(), 0) < 0) {
    if (errno == EEXIST) return false;
    // Some file systems have no hard links.
    check(renameat2(folder_.get(), hidden_.c_str(), folder_.get(), leaf_.c_str(), RENAME_NOREPLACE), "write " + name_);
  }
  discard();
  flush_folder(folder_.get(), "write " + name_);
  return true;
}

void DraftFile::discard() noexcept {
  if (is_named_.exchange(false)) std::ignore = unlinkat(folder_.get(), hidden_.c_str(), 0);
}

std::string random_draft_name() { return fmt::format(".longarm-{:016x}", random_id()); }

void inherit_mode(int file, int folder, const char* leaf) {
  struct stat old {};
  if (fstatat(folder, leaf, &old, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(old.st_mode)) return;
  // Only root may give a file away, and some file systems keep neither owners nor modes.
  std::ignore = fchown(file, old.st_uid, old.st_gid);
  std::ignore = fchmod(file, old.st_mode & 0777);
}

// Whatever goes wrong here is reported by the `fsync` that follows.
void start_flush(int file) { std::ignore = sync_file_range(file, 0, 0, SYNC_FILE_RANGE_WRITE); }

void flush_folder(int folder, const std::string& action) {
  const Descriptor readable(openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!readable && errno == EACCES) return sync();  // It may be written but not read.
  // EINVAL: the file system has nothing to flush a folder with.
  if (fsync(check(readable.get(), action)) < 0 && errno != EINVAL) throw errno_error(action);
}

}  // namespace longarm::files
