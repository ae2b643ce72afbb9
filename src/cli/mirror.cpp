#include "cli/mirror.hpp"

#include <sys/file.h>

#include <set>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/folder_walk.hpp"
#include "cli/input_file.hpp"
#include "cli/output_file.hpp"
#include "cli/output_folder.hpp"
#include "cli/terminal.hpp"

namespace longarm::cli {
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

Descriptor open_to_append(const fs::path& draft) {
  const int flags = O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC;
  return Descriptor(check(::open(draft.c_str(), flags, 0666), "write " + quote(draft.string())));
}

}  // namespace

Mirror::Mirror(std::string root, bool delete_others)
    : root_(std::move(root)), drafts_(root_ / sync_drafts), delete_others_(delete_others) {}

void Mirror::lock_root() {
  std::error_code gone;
  if (lock_ && fs::equivalent(root_, fmt::format("/proc/self/fd/{}", lock_.get()), gone)) return;
  const std::string action = "write in " + quote(root_.string());
  FolderTree tree(root_);
  lock_ = Descriptor(check(openat(tree.parent_of("file"), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC), action));
  // Some network file systems lock only files that are open for writing.
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) < 0 && errno != EBADF && errno != ENOLCK) {
    if (errno != EWOULDBLOCK) throw errno_error(action);
    fail(Errc::access_denied, "another sync is filling {}; wait for it, or stop it", quote(root_.string()));
  }
}

SyncReport Mirror::update(const Client& client, const Replicas& source, const std::string& prefix, bool spread) try {
  lock_root();
  Files files = compare(source.regions(), prefix);
  find_drafts(files);
  SyncReport report{{source.transport(), source.fallback_reason(), 0}};
  std::uint64_t total = 0;
  for (const File& file : files) {
    ++(file.differs ? report.fetched.regions : report.unchanged);
    if (file.differs) total += file.region->size - file.fetched;
  }

  Progress progress(total, total > 0);
  Descriptor draft;
  const auto write = [&](std::size_t index, ConstBytes bytes, bool last) {
    const std::string name = quote((root_ / files[index].path).string());
    if (!draft) draft = open_to_append(files[index].draft);
    write_all(draft.get(), bytes, name);
    if (last) check_written(std::exchange(draft, {}), "write " + name);
  };
  for (bool whole = report.fetched.regions == 0; !whole; whole = check_continued(files)) {
    std::vector<Download::Range> ranges;
    for (const File& file : files) {
      const std::uint64_t had = file.differs && fs::exists(file.draft) ? fs::file_size(file.draft) : 0;
      const bool skipped = !file.differs || (had > 0 && had == file.region->size);
      ranges.push_back({had, skipped ? 0 : file.region->size - had, skipped});
    }
    Download(client, source, spread, std::move(ranges), {write, [&](std::uint64_t bytes) { progress.add(bytes); }})
        .run();
  }
  report.fetched.bytes = progress.bytes();
  report.fetched.elapsed = progress.elapsed();

  const DeferredSignals signals;
  if (delete_others_) report.deleted = delete_all_but(files);
  place(files);
  fs::remove_all(drafts_);
  return report;
} catch (const fs::filesystem_error& error) {
  throw errno_error("update " + quote(error.path1().string()), error.code().value());
}

Mirror::Files Mirror::compare(const std::vector<RegionInfo>& regions, const std::string& prefix) {
  const std::vector<std::string> paths = paths_under(prefix, regions, root_);
  folders_of(paths);
  earlier_digests_ = std::exchange(digests_, {});
  Files files;
  for (const RegionInfo& region : regions) {
    const fs::path path = paths[files.size()];
    const bool same = has_plain_file(path) && !region.digest.empty() && fs::file_size(root_ / path) == region.size &&
                      digest_of(root_ / path) == region.digest;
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
      if (delete_others_) return false;
      fail(Errc::access_denied, "{} is in the way of a {}, so nothing was fetched; remove it, or add --delete",
           quote((root_ / reached).string()), reached == path ? "file" : "folder");
    }
    if (reached == path) return fs::is_regular_file(found);
  }
  return false;
}

std::string Mirror::digest_of(const fs::path& path) {
  InputFile file(path);
  const auto known = earlier_digests_.find(file.version());
  return digests_[file.version()] = known != earlier_digests_.end() ? known->second : file.digest();
}

void Mirror::find_drafts(Files& files) const {
  if (!fs::is_directory(fs::symlink_status(drafts_))) fs::remove(drafts_);
  std::set<fs::path> continued;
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
  if (std::ranges::any_of(files, &File::differs) && mkdir(drafts_.c_str(), 0700) < 0 && errno != EEXIST) {
    throw errno_error("write in " + quote(root_.string()));
  }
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

std::uint64_t Mirror::delete_all_but(const Files& files) const {
  std::vector<std::string> paths;
  paths.reserve(files.size());
  for (const File& file : files) paths.push_back(file.path);
  const std::set<fs::path> kept_folders = folders_of(paths);
  const std::set<fs::path> kept_files(paths.begin(), paths.end());
  std::vector<fs::path> others;
  std::uint64_t deleted = 0;
  for (fs::recursive_directory_iterator entry(root_), end; entry != end; ++entry) {
    const fs::path path = entry->path().lexically_relative(root_);
    const bool is_folder = fs::is_directory(entry->symlink_status());
    if (path == sync_drafts) entry.disable_recursion_pending();
    if (path == sync_drafts || (is_folder ? kept_folders : kept_files).contains(path)) continue;
    others.push_back(entry->path());
    deleted += is_folder ? 0 : 1;
  }
  for (auto other = others.rbegin(); other != others.rend(); ++other) fs::remove(*other);
  return deleted;
}

void Mirror::place(const Files& files) const {
  FolderTree tree(root_);
  for (const File& file : files) {
    if (!file.differs) continue;
    const fs::file_status old = fs::symlink_status(root_ / file.path);
    std::error_code has_no_modes;
    if (fs::is_regular_file(old)) fs::permissions(file.draft, old.permissions() & fs::perms::all, has_no_modes);
    const std::string action = "write " + tree.shown_name(file.path);
    check(renameat(AT_FDCWD, file.draft.c_str(), tree.parent_of(file.path), file.path.filename().c_str()), action);
  }
}

}  // namespace longarm::cli
