// A bucket's directory, whose format is in docs/reference/buckets.md.
//
// The plain files are the truth. Each is also linked in `contents/`, under a name that has its digest: that spares a
// restart the hashing, and gives readers a path that stays when the plain name moves on.

#include <sys/statvfs.h>

#include <set>
#include <unordered_map>

#include "base/digest.hpp"
#include "base/log.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "buckets/calls.hpp"
#include "buckets/storage.hpp"
#include "files/claimed_directory.hpp"
#include "files/draft_file.hpp"
#include "files/folder_tree.hpp"
#include "files/input_file.hpp"

namespace longarm::buckets {

Contents::~Contents() {
  if (!path.empty() && names == 0) std::ignore = unlink(path.c_str());  // Or else the next start removes it.
}

namespace {

namespace fs = std::filesystem;

constexpr std::string_view own_folder = ".longarm-bucket";
constexpr std::string_view format_line = "longarm bucket 1";
constexpr std::string_view writing = "write to the bucket's disk";
constexpr std::size_t digest_size = 32;

std::string random_leaf() { return fmt::format("{:016x}", random_id()); }

/// What follows the digest in a name in `contents/`. It no longer fits once the file has been edited.
std::string stamp_of(const struct stat& file) {
  return fmt::format("-{}-{}.{}-", file.st_size, file.st_mtim.tv_sec, file.st_mtim.tv_nsec);
}

Descriptor open_to_flush(const fs::path& path) {
  return Descriptor(check(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW), writing));
}

void remove_tree(const fs::path& path) {
  std::error_code error;
  if (fs::remove_all(path, error); error)
    log(LogLevel::warning, "cannot remove {}: {}", quote(path.native()), error.message());
}

Region region_of(const std::shared_ptr<Contents>& contents) {
  const Region region = Region::map_when_open(contents->path, contents);
  region.set_digest(fs::path(contents->path).filename().native().substr(0, digest_size));
  return region;
}

class DiskDraft final : public Draft {
 public:
  DiskDraft(const fs::path& folder, std::shared_ptr<Contents> contents, bool executable)
      : folder_(folder), contents_(std::move(contents)) {
    contents_->path = folder / random_leaf();
    file_ = Descriptor(check(
        ::open(contents_->path.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, executable ? 0555 : 0444), writing));
  }

  void append(ConstBytes bytes) override {
    digest_.add(bytes);
    write_all(file_.get(), bytes, "the bucket's disk");
    unflushed_ += bytes.size();
    if (unflushed_ < 8_MiB) return;
    unflushed_ = 0;
    files::start_flush(file_.get());
  }

  Region finish() override {
    struct stat facts {};
    check(fstat(file_.get(), &facts), writing);
    const fs::path named = folder_ / (digest_.text() + stamp_of(facts) + random_leaf());
    check(rename(contents_->path.c_str(), named.c_str()), writing);
    contents_->path = named;
    return region_of(contents_);
  }

 private:
  fs::path folder_;
  std::shared_ptr<Contents> contents_;
  Descriptor file_;
  Digest digest_;
  std::uint64_t unflushed_ = 0;
};

/// A file or a tree in `staging/`, which trades places with what has the name.
class Swap final : public Change {
 public:
  Swap(const fs::path& root, fs::path staged) : root_(root), staged_(std::move(staged)), tree_(root) {}
  ~Swap() override { remove_tree(staged_); }

  /// Returns when they are on the disk.
  void stage(const Files& files) {
    // Past this, flushing the whole file system once is quicker than flushing each.
    constexpr std::size_t most_flushed_singly = 64;
    is_removal_ = files.empty();
    std::set<fs::path> folders;
    for (const auto& [name, file] : files) {
      const fs::path path = name.empty() ? staged_ : staged_ / name;
      make_folder(path.parent_path(), folders);
      check(link(file.contents->path.c_str(), path.c_str()), writing);
    }
    if (files.size() + folders.size() > most_flushed_singly) {
      check(syncfs(open_to_flush(staged_).get()), writing);
      return;
    }
    for (const auto& [name, file] : files) check(fsync(open_to_flush(file.contents->path).get()), writing);
    for (const fs::path& folder : folders) files::flush_folder(open_to_flush(folder).get(), std::string(writing));
  }

  void make(const std::string& name) override {
    name_ = name;
    try {
      const int parent = tree_.parent_of(name_);
      const std::string leaf = name_.filename();
      if (is_removal_) {
        // Someone else may have deleted the plain file.
        if (renameat(parent, leaf.c_str(), AT_FDCWD, staged_.c_str()) < 0 && errno != ENOENT)
          throw errno_error(writing);
      } else if (renameat2(AT_FDCWD, staged_.c_str(), parent, leaf.c_str(), RENAME_EXCHANGE) < 0) {
        check(errno == ENOENT ? renameat(AT_FDCWD, staged_.c_str(), parent, leaf.c_str()) : -1, writing);
      }
    } catch (...) {
      tree_.remove_made();
      throw;
    }
  }

  void flush() override {
    files::flush_folder(tree_.parent_of(name_), std::string(writing));
    tree_.flush_made();
    fs::path folder = name_.parent_path();
    while (is_removal_ && !folder.empty() && rmdir((root_ / folder).c_str()) == 0) folder = folder.parent_path();
  }

 private:
  void make_folder(const fs::path& folder, std::set<fs::path>& made) const {
    if (folder == staged_.parent_path() || !made.insert(folder).second) return;
    make_folder(folder.parent_path(), made);
    check(mkdir(folder.c_str(), 0777), writing);
  }

  fs::path root_;
  fs::path staged_;
  files::FolderTree tree_;
  fs::path name_;
  bool is_removal_ = false;
};

class Directory final : public Storage {
 public:
  Directory(std::string_view bucket, const fs::path& path)
      : bucket_(bucket),
        claim_(path, fs::path(own_folder) / "format", format_line, "bucket"),
        shown_(quote(path.native())) {
    remove_tree(staging_);
    fs::create_directory(staging_);
    fs::create_directory(contents_);
    check_file_system();
  }

  Files load(const std::shared_ptr<Ledger>& ledger) override {
    Loading loading{ledger};
    for (const fs::directory_entry& entry : fs::directory_iterator(contents_)) {
      const std::string leaf = entry.path().filename();
      struct stat facts {};
      check(lstat(entry.path().c_str(), &facts), "read " + shown_);
      const bool fits = S_ISREG(facts.st_mode) && leaf.find_first_not_of("0123456789abcdef") == digest_size &&
                        leaf.substr(digest_size).starts_with(stamp_of(facts));
      if (!fits || !loading.unclaimed.try_emplace(facts.st_ino, entry.path()).second) remove_tree(entry.path());
    }
    load_folder(root_, "", loading);
    for (const auto& [inode, path] : loading.unclaimed) remove_tree(path);
    return std::move(loading.files);
  }

  void check_room(std::uint64_t bytes) const override {
    struct statvfs disk {};
    check(fstatvfs(claim_.fd(), &disk), writing);
    if (const std::uint64_t free = disk.f_bavail * disk.f_frsize; bytes > free) {
      fail(Errc::host_limit, "the upload needs {}, but the disk of bucket {} has only {} free; free some",
           format_size(bytes), quote(bucket_), format_size(free));
    }
  }

  std::unique_ptr<Draft> draft(std::shared_ptr<Contents> contents, std::uint64_t /*likely_size*/,
                               bool executable) override {
    return std::make_unique<DiskDraft>(contents_, std::move(contents), executable);
  }

  std::unique_ptr<Change> prepare(const Files& files) override {
    auto swap = std::make_unique<Swap>(root_, staging_ / random_leaf());
    swap->stage(files);
    return swap;
  }

 private:
  struct Loading {
    std::shared_ptr<Ledger> ledger;
    std::unordered_map<ino_t, fs::path> unclaimed{};
    std::unordered_map<ino_t, const File*> known{};
    Files files{};
  };

  void check_file_system() const {
    const fs::path first = staging_ / "first";
    const fs::path second = staging_ / "second";
    const bool lacks =
        (link((root_ / own_folder / "format").c_str(), first.c_str()) < 0 || mkdir(second.c_str(), 0700) < 0 ||
         renameat2(AT_FDCWD, first.c_str(), AT_FDCWD, second.c_str(), RENAME_EXCHANGE) < 0) &&
        errno != ENOSPC && errno != EDQUOT;  // A full disk's files are still served.
    const int cause = errno;
    remove_tree(first);
    remove_tree(second);
    if (!lacks) return;
    fail(Errc::not_supported,
         "directory {} needs hard links and RENAME_EXCHANGE, as ext4, XFS and Btrfs have them, but there: {}", shown_,
         describe_errno(cause));
  }

  void load_folder(const fs::path& folder, const std::string& prefix, Loading& loading) const {
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      const std::string name = prefix + entry.path().filename().native();
      if (name == own_folder || (name == "lost+found" && access(entry.path().c_str(), R_OK) < 0)) continue;
      try {
        check_path(join_names(bucket_, name));
        struct stat facts {};
        check(lstat(entry.path().c_str(), &facts), "read it");
        if (S_ISDIR(facts.st_mode)) {
          load_folder(entry.path(), name + '/', loading);
          if (name != "lost+found") std::ignore = rmdir(entry.path().c_str());  // If a commit was cut off, it is empty.
        } else if (S_ISREG(facts.st_mode)) {
          load_file(entry.path(), name, facts, loading);
        } else {
          fail(Errc::not_supported, "it is a link or a special file");
        }
      } catch (const Error& error) {
        log(LogLevel::warning, "bucket {} leaves out {}: {}", quote(bucket_), quote(entry.path().native()),
            error.what());
      }
    }
  }

  void load_file(const fs::path& path, const std::string& name, const struct stat& facts, Loading& loading) const {
    if (const auto known = loading.known.find(facts.st_ino); known != loading.known.end()) {
      loading.files.emplace(name, *known->second);
      return;
    }
    const auto contents = std::make_shared<Contents>(loading.ledger);
    if (const auto linked = loading.unclaimed.extract(facts.st_ino)) {
      contents->path = linked.mapped();
    } else {
      contents->path = contents_ / (files::InputFile(path).digest() + stamp_of(facts) + random_leaf());
      check(link(path.c_str(), contents->path.c_str()), "link it");
    }
    contents->room.force(room_for(facts.st_size));
    loading.known[facts.st_ino] = &loading.files.emplace(name, File{region_of(contents), contents}).first->second;
  }

  std::string bucket_;
  files::ClaimedDirectory claim_;
  fs::path root_ = claim_.path();
  fs::path contents_ = root_ / own_folder / "contents";
  fs::path staging_ = root_ / own_folder / "staging";
  std::string shown_;
};

}  // namespace

std::unique_ptr<Storage> in_directory(std::string_view bucket, const fs::path& path) {
  return std::make_unique<Directory>(bucket, path);
}

}  // namespace longarm::buckets
