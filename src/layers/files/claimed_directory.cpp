#include "files/claimed_directory.hpp"

#include <sys/file.h>

#include <fstream>

#include "base/error.hpp"
#include "base/text.hpp"
#include "files/draft_file.hpp"
#include "files/folder_tree.hpp"

namespace longarm::files {

ClaimedDirectory::ClaimedDirectory(const std::filesystem::path& path, const std::filesystem::path& marker,
                                   std::string_view format, std::string_view user)
    : path_(weakly_canonical(absolute(path))) {
  const std::string shown = quote(path.native());
  const bool is_new = !exists(path_);
  const FolderTree made(path_);
  if (is_new) permissions(path_, std::filesystem::perms::owner_all);
  made.flush_made();
  lock_ = Descriptor(check(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), "open " + shown));
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) < 0) {
    if (errno != EWOULDBLOCK) throw errno_error("lock " + shown);
    fail(Errc::address_in_use, "directory {} is in use by another bucket or store; stop that, or choose another",
         shown);
  }
  if (exists(path_ / marker)) {
    std::string line;
    std::getline(std::ifstream(path_ / marker), line);
    if (trim(line) == trim(format)) return;
    fail(Errc::not_supported, "directory {} is marked {}, but this {} reads {}; choose another, or a newer release",
         shown, quote(line.substr(0, 300)), user, quote(format));
  }
  for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(path_)) {
    if (entry.path().filename() == *marker.begin() || entry.path().filename() == "lost+found") continue;
    fail(Errc::invalid_argument, "directory {} has files but is no {}'s; choose an empty one", shown, user);
  }
  create_directories((path_ / marker).parent_path());
  DraftFile draft(path_ / marker, 0666, marker.filename().native() + ".draft");
  draft.write(std::string(format) + "\n");
  draft.commit();
  flush_folder(lock_.get(), "write " + shown);
}

// At worst it stays locked until it is closed.
void ClaimedDirectory::unlock() const noexcept { std::ignore = flock(lock_.get(), LOCK_UN); }

Error as_error(const std::filesystem::filesystem_error& error, const std::filesystem::path& fallback) {
  return errno_error("use " + quote((error.path1().empty() ? fallback : error.path1()).native()), error.code().value());
}

}  // namespace longarm::files
