#include "files/mirror.hpp"

#include <sys/file.h>

#include <set>

#include <sys/stat.h>
#include <algorithm>
#include <thread>
#include "base/digest.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "files/download.hpp"
#include "files/draft_file.hpp"
#include "files/folder_walk.hpp"
#include "files/input_file.hpp"

namespace longarm::files {
namespace {

namespace fs = std::filesystem;

/// The folders that these files are in. Throws if one of them is a file too, or if a file would be among the drafts.
std::set<fs::path> folders_of(const std::vector<std::string>& paths) {
  std::set<fs::path> folders;
  for (const fs::path path : paths) {
    for (fs::path outer = path.parent_path(); !outer.empty() && folders.insert(outer).second;)
      outer = outer.parent_path();
  }
  for (const fs::path path : paths) {
    if (!folders.contains(path) && *path.begin() != sync_drafts) continue;
    fail(Errc::access_denied, "region {} can't be a file beside the others, so nothing was fetched; read it by itself",
         quote(path.string()));
  }
  return folders;
}

void make_drafts_folder(const fs::path& drafts) {
  if (mkdir(drafts.c_str(), 0700) < 0 && errno != EEXIST)
    throw errno_error("write in " + quote(drafts.parent_path().string()));
}

Descriptor open_to_append(const fs::path& draft) {
  const int flags = O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC;
  return Descriptor(check(::open(draft.c_str(), flags, 0666), "write " + quote(draft.string())));
}

}  // namespace

Mirror::Mirror(std::string root, Mode mode, Events events)
    : root_(std::move(root)), drafts_(root_ / sync_drafts), mode_(mode), events_(std::move(events)) {
  if (root_.empty()) fail(Errc::invalid_argument, "the directory's name is empty; write . for the current one");
}

void Mirror::lock_root(Duration timeout) {
  tree_.emplace(root_);
  std::error_code gone;
  if (lock_ && fs::equivalent(root_, fmt::format("/proc/self/fd/{}", lock_.get()), gone)) return;
  const std::string action = "write in " + quote(root_.string());
  lock_ = Descriptor(check(openat(tree_->parent_of("file"), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC), action));
  // Some network file systems lock only files that are open for writing.
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) == 0 || errno == EBADF || errno == ENOLCK) return;
  if (errno != EWOULDBLOCK) throw errno_error(action);
  if (mode_ != Mode::fetch_all)
    fail(Errc::access_denied, "another sync is filling {}; wait for it, or stop it", quote(root_.string()));
  log(LogLevel::info, "waiting for another read or sync into {}", quote(root_.string()));
  for (const TimePoint deadline = deadline_after(Clock::now(), timeout); flock(lock_.get(), LOCK_EX | LOCK_NB) < 0;) {
    if (errno != EWOULDBLOCK) throw errno_error(action);
    if (Clock::now() >= deadline)
      fail(Errc::timed_out, "another read or sync is still filling {}; wait for it, or stop it", quote(root_.string()));
    events_.progress(0, 0);
    std::this_thread::sleep_for(20ms);
  }
}

SyncResult Mirror::update(replica::ReplicaReader& source) try {
  const std::vector<std::string> paths = paths_under(join_names(source.contents().name, ""), source.regions(), root_);
  folders_of(paths);
  lock_root(source.client().options().timeout);
  Files files;
  SyncResult report;
  try {
    files = compare(source.regions(), paths);
    find_drafts(files);
    report = fetch(source, files);
    prepare(files);
  } catch (const std::exception&) {
    if (mode_ != Mode::fetch_all || is_marked()) throw;
    std::error_code left;
    fs::remove_all(drafts_, left);
    tree_->remove_made();
    throw;
  }
  events_.before_replacing();
  report.deleted = replace_files(files, paths);
  return report;
} catch (const fs::filesystem_error& error) {
  throw errno_error("update " + quote(error.path1().string()), error.code().value());
}

SyncResult Mirror::fetch(replica::ReplicaReader& source, Files& files) const {
  const RemoteRegion& first = *source.contents().origin.first;
  SyncResult report{first.transport(), first.fallback_reason()};
  std::uint64_t total = 0;
  for (const File& file : files) {
    ++(file.differs ? report.fetched : report.unchanged);
    if (file.differs) total += file.region->size - file.fetched;
  }
  events_.progress(0, total);
  Descriptor draft;
  std::uint64_t unflushed = 0;
  const auto write = [&](std::size_t index, ConstBytes bytes, bool last) {
    const std::string name = quote((root_ / files[index].path).string());
    if (!draft) draft = open_to_append(files[index].draft);
    write_all(draft.get(), bytes, name);
    unflushed += bytes.size();
    if (unflushed < 32_MiB && !last) return;
    unflushed = 0;
    start_flush(draft.get());
    if (last) draft = {};
  };
  const auto note = [&](std::uint64_t bytes) {
    report.bytes += bytes;
    events_.progress(report.bytes, total);
  };
  for (bool whole = report.fetched == 0; !whole; whole = check_continued(files)) {
    std::vector<Download::Range> ranges;
    for (const File& file : files) {
      const std::uint64_t had = file.differs && fs::exists(file.draft) ? fs::file_size(file.draft) : 0;
      const bool skipped = !file.differs || (had > 0 && had == file.region->size);
      ranges.push_back({had, skipped ? 0 : file.region->size - had, skipped});
    }
    Download(source, std::move(ranges), {write, note}).run();
  }
  return report;
}

Mirror::Files Mirror::compare(const std::vector<RegionInfo>& regions, const std::vector<std::string>& paths) {
  earlier_digests_ = std::exchange(digests_, {});
  Files files;
  for (const RegionInfo& region : regions) {
    const fs::path path = paths[files.size()];
    const bool same = has_plain_file(path) && mode_ != Mode::fetch_all && !region.digest.empty() &&
                      fs::file_size(root_ / path) == region.size && digest_of(root_ / path) == region.digest;
    files.push_back({path, &region, !same});
  }
  return files;
}

bool Mirror::has_plain_file(const fs::path& path) const {
  fs::path reached;
  for (const fs::path& part : path) {
    reached /= part;
    const fs::file_status found = fs::symlink_status(root_ / reached);
    if (!fs::exists(found)) return false;
    if (fs::is_directory(found) == (reached == path)) {
      if (mode_ == Mode::sync_and_delete) return false;
      fail(Errc::access_denied, "{}{} is in the way of a {}, so nothing was fetched; remove it{}",
           fs::is_symlink(found) ? "the symbolic link " : "", quote((root_ / reached).string()),
           reached == path ? "file" : "folder",
           mode_ == Mode::sync ? ", or add --delete (in a program, the option to delete)" : "");
    }
    if (reached == path) return fs::is_regular_file(found);
  }
  return false;
}

std::string Mirror::digest_of(const fs::path& path) {
  InputFile file(path);
  if (const auto known = earlier_digests_.find(file.version()); known != earlier_digests_.end())
    return digests_[file.version()] = known->second;
  Digest digest;
  while (file.add_to(digest, 64_MiB) > 0) events_.progress(0, 0);
  return digests_[file.version()] = digest.text();
}

void Mirror::find_drafts(Files& files) const {
  if (!fs::is_directory(fs::symlink_status(drafts_))) fs::remove(drafts_);
  std::set<fs::path> continued{drafts_ / sync_marker};
  for (File& file : files) {
    if (!file.differs) continue;
    Digest name;
    name.add(file.path.string() + '/' + file.region->digest);
    file.draft = drafts_ / name.text();
    // With no digest, nothing says that the draft is of these contents.
    if (file.region->digest.empty() || !fs::is_regular_file(fs::symlink_status(file.draft))) continue;
    if (fs::file_size(file.draft) > file.region->size) continue;
    file.fetched = fs::file_size(file.draft);
    continued.insert(file.draft);
  }
  if (std::ranges::any_of(files, &File::differs)) make_drafts_folder(drafts_);
  if (!fs::exists(drafts_)) return;
  for (const fs::path& draft : std::vector<fs::path>(fs::directory_iterator(drafts_), {})) {
    if (!continued.contains(draft)) fs::remove_all(draft);
  }
}

// `Download` checks those that it fetches whole.
bool Mirror::check_continued(Files& files) {
  bool all_good = true;
  for (File& file : files) {
    if (std::exchange(file.fetched, 0) == 0 || InputFile(file.draft).digest() == file.region->digest) continue;
    fs::remove(file.draft);
    all_good = false;
  }
  return all_good;
}

void Mirror::prepare(const Files& files) {
  for (const File& file : files) {
    if (!file.differs) continue;
    const std::string action = "write " + tree_->shown_name(file.path);
    const Descriptor draft(check(::open(file.draft.c_str(), O_RDONLY | O_NOFOLLOW | O_CLOEXEC), action));
    // With deleting, a folder may be made only once what is in its way has gone.
    if (has_plain_file(file.path) || mode_ != Mode::sync_and_delete) {
      const int parent = tree_->parent_of(file.path);
      check(faccessat(parent, ".", W_OK, AT_EACCESS), action);
      inherit_mode(draft.get(), parent, file.path.filename().c_str());
    }
    match_executable(draft.get(), *file.region);
    check(fsync(draft.get()), action);
  }
}

void Mirror::match_executable(int file, const RegionInfo& region) const {
  struct stat facts {};
  check(fstat(file, &facts), "look at " + quote(region.name));
  if (((facts.st_mode & S_IXUSR) != 0) == region.executable || (mode_ == Mode::fetch_all && !region.executable)) return;
  const mode_t mode = facts.st_mode & 0666;
  // Some file systems keep no modes.
  if (fchmod(file, region.executable ? mode | (mode & 0444) >> 2U : mode) == 0)
    check(fsync(file), "write " + quote(region.name));
}

bool Mirror::is_marked() const { return fs::exists(fs::symlink_status(drafts_ / sync_marker)); }

std::uint64_t Mirror::replace_files(const Files& files, const std::vector<std::string>& paths) {
  const std::string action = "write in " + quote(root_.string());
  const std::vector<fs::path> others = mode_ == Mode::sync_and_delete ? all_but(paths) : std::vector<fs::path>();
  const bool changes = is_marked() || !others.empty() || std::ranges::any_of(files, &File::differs);
  if (changes) {
    make_drafts_folder(drafts_);
    check(fsync(open_to_append(drafts_ / sync_marker).get()), action);
    if (chmod(drafts_.c_str(), 0700 | S_ISVTX) < 0)
      log(LogLevel::debug, "other users won't see the marker of {}", quote(root_.string()));
    flush_folder(Descriptor(check(::open(drafts_.c_str(), folder_flags), action)).get(), action);
    flush_folder(lock_.get(), action);
  }
  std::uint64_t deleted = 0;
  for (auto other = others.rbegin(); other != others.rend(); ++other) {
    deleted += fs::is_directory(fs::symlink_status(*other)) ? 0 : 1;
    fs::remove(*other);
  }
  for (const File& file : files) place(file);
  if (changes) {
    for (const fs::path& folder : folders_of(paths)) flush_folder(tree_->parent_of(folder / "file"), action);
    flush_folder(lock_.get(), action);
    tree_->flush_made();
  }
  if (fs::remove_all(drafts_) > 0) flush_folder(lock_.get(), action);
  return deleted;
}

std::vector<fs::path> Mirror::all_but(const std::vector<std::string>& paths) const {
  const std::set<fs::path> kept_folders = folders_of(paths);
  const std::set<fs::path> kept_files(paths.begin(), paths.end());
  std::vector<fs::path> others;
  for (fs::recursive_directory_iterator entry(root_), end; entry != end; ++entry) {
    const fs::path path = entry->path().lexically_relative(root_);
    const bool is_folder = fs::is_directory(entry->symlink_status());
    if (path == sync_drafts) entry.disable_recursion_pending();
    if (path == sync_drafts || (is_folder ? kept_folders : kept_files).contains(path)) continue;
    others.push_back(entry->path());
  }
  return others;
}

void Mirror::place(const File& file) {
  const std::string action = "write " + tree_->shown_name(file.path);
  const int parent = tree_->parent_of(file.path);
  const std::string leaf = file.path.filename();
  if (file.differs) {
    if (renameat(AT_FDCWD, file.draft.c_str(), parent, leaf.c_str()) == 0) return;
    if (errno != EXDEV) throw errno_error(action);
    // The file's folder is another file system.
    InputFile draft(file.draft);
    DraftFile copy(root_ / file.path, 0666, ".longarm-" + file.draft.filename().string());
    std::vector<std::byte> piece(1_MiB);
    while (const std::size_t size = draft.read(piece)) copy.write({piece.data(), size});
    copy.commit();
  }
  match_executable(Descriptor(check(openat(parent, leaf.c_str(), O_RDONLY | O_NOFOLLOW | O_CLOEXEC), action)).get(),
                   *file.region);
}

}  // namespace longarm::files
