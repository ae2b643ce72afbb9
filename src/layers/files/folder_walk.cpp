#include "files/folder_walk.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

namespace longarm::files {

namespace {

bool has_marker(const std::filesystem::path& drafts) {
  struct stat facts {};
  return lstat((drafts / sync_marker).c_str(), &facts) == 0 ||
         (lstat(drafts.c_str(), &facts) == 0 && (facts.st_mode & S_ISVTX) != 0);
}

}  // namespace

std::string file_version(const struct stat& file) {
  return fmt::format("{} {} {} {}.{} {}.{}", file.st_dev, file.st_ino, file.st_size, file.st_mtim.tv_sec,
                     file.st_mtim.tv_nsec, file.st_ctim.tv_sec, file.st_ctim.tv_nsec);
}

void walk_folder(const std::filesystem::path& folder, const std::string& name, bool quietly, const VisitFile& visit) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    if (entry->path().filename() == sync_drafts) {
      if (!has_marker(entry->path())) continue;
      fail(Errc::corrupt,
           "folder {} may have files of two versions, since a sync or read into it hasn't finished; run that again",
           quote(folder.string()));
    }
    const std::string path = entry->path();
    const std::string inner = name + "/" + entry->path().filename().string();
    struct stat file {};
    check(stat(path.c_str(), &file), "read " + quote(path));
    if (S_ISREG(file.st_mode)) {
      visit(path, inner, file);
    } else if (S_ISDIR(file.st_mode) && !entry->is_symlink()) {
      walk_folder(path, inner, quietly, visit);
    } else if (!quietly) {
      log(LogLevel::warning, "left out {}: it is a link to a folder, or a special file", quote(path));
    }
  }
  if (error) throw errno_error("read " + quote(folder.string()), error.value());
}

}  // namespace longarm::files
