#include "registry/directory.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <map>
#include <set>
#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "registry/entry.hpp"
#include "registry/lease.hpp"

namespace longarm::registry {
namespace {

using WallClock = std::chrono::system_clock;

constexpr std::string_view entry_suffix = ".json";
/// Whoever comes across an entry this old removes it without watching it first.
constexpr std::chrono::days abandoned_after{30};

/// From `NAME@ID.json`, or from `NAME@ID.N.json` for a server that has had to create its entry N times.
std::string_view key_of_file(std::string_view name) { return name.substr(0, name.find('.', name.find('@'))); }

WallClock::time_point modified(const struct stat& status) {
  // Anyone who may register can set any time, and the clock holds only a few centuries.
  const std::chrono::seconds seconds(std::clamp<time_t>(status.st_mtim.tv_sec, 0, time_t{1} << 32));
  return WallClock::time_point(seconds + std::chrono::nanoseconds(status.st_mtim.tv_nsec));
}

/// The directory, open for one job. All goes through its descriptor, so it can't be swapped after it was checked.
class Folder {
 public:
  Folder(const std::filesystem::path& path, Sharing sharing) : path_(path.string()), sharing_(sharing) {}

  /// False if it doesn't exist.
  bool open() {
    const int no_link = sharing_ == Sharing::owner_only ? O_NOFOLLOW : 0;
    const int fd = ::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC | no_link);
    if (fd < 0 && errno == ENOENT) return false;
    if (fd < 0 && sharing_ == Sharing::owner_only && (errno == ENOTDIR || errno == ELOOP || errno == EACCES)) {
      refuse_as_not_private();
    }
    fd_ = Descriptor(checked(fd, "open"));
    struct stat status {};
    checked(fstat(fd, &status), "examine");
    if (sharing_ == Sharing::owner_only && (status.st_uid != geteuid() || (status.st_mode & 077U) != 0)) {
      refuse_as_not_private();
    }
    return true;
  }

  void open_or_make() {
    if (open()) return;
    if (sharing_ == Sharing::owner_only) {
      if (mkdir(path_.c_str(), 0700) < 0 && errno != EEXIST) give_up("make", errno);
    } else {
      std::error_code error;
      std::filesystem::create_directories(path_, error);
      if (error) give_up("make", error.value());
    }
    if (!open()) give_up("open", ENOENT);
  }

  /// The names of the files that may hold entries of services that start with `prefix`.
  [[nodiscard]] std::vector<std::string> files(std::string_view prefix) const {
    const int own = checked(openat(fd_.get(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC), "list");
    const std::unique_ptr<DIR, int (*)(DIR*)> stream(fdopendir(own), closedir);
    if (!stream) {
      const Descriptor unused(own);
      give_up("list", errno);
    }
    std::vector<std::string> names;
    for (errno = 0; const dirent* item = readdir(stream.get()); errno = 0) {
      const std::string_view name = item->d_name;
      const std::size_t at = name.find('@');
      if (at == std::string_view::npos || !name.substr(0, at).starts_with(prefix)) continue;
      if (name.ends_with(entry_suffix)) names.emplace_back(name);
      if (names.size() > max_listed) {
        fail(Errc::registry, "more than {} entries match in registry directory {}; give a longer prefix", max_listed,
             quote(path_));
      }
    }
    if (errno != 0) give_up("list", errno);
    return names;
  }

  struct File {
    Descriptor descriptor;
    WallClock::time_point modified;
  };

  /// Nothing unless it is a plain file.
  [[nodiscard]] std::optional<File> open_file(const std::string& name) const {
    Descriptor file(openat(fd_.get(), name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
    struct stat status {};
    if (!file || fstat(file.get(), &status) < 0) return skip(name, errno);
    if (!S_ISREG(status.st_mode)) return std::nullopt;
    return File{std::move(file), modified(status)};
  }

  [[nodiscard]] std::optional<Entry> read(const std::string& name, const File& file) const {
    std::array<char, max_entry_size + 1> text;
    const ssize_t length = ::read(file.descriptor.get(), text.data(), text.size());
    if (length < 0) return skip(name, errno);
    return decode_entry(key_of_file(name), {text.data(), static_cast<std::size_t>(length)});
  }

  /// Readers see the whole of `text` under `name`, or nothing.
  void write(const std::string& name, std::string_view text) const {
    const std::string draft = draft_name();
    const Descriptor file(checked(create(draft), "write to"));
    // The directory's permissions say who may look servers up, whatever the umask of each server.
    if (fchmod(file.get(), 0644) < 0)
      log(LogLevel::debug, "cannot open {} to others: {}", quote(name), describe_errno(errno));
    errno = ENOSPC;  // What a short write means.
    const bool written = ::write(file.get(), text.data(), text.size()) == static_cast<ssize_t>(text.size()) &&
                         flush_to_other_hosts(file) && renameat(fd_.get(), draft.c_str(), fd_.get(), name.c_str()) == 0;
    if (const int reason = errno; !written) {
      remove(draft);
      give_up("write to", reason);
    }
  }

  /// Sets a file's time by the file system's clock. False if the file is gone.
  [[nodiscard]] bool touch(const std::string& name) const {
    return utimensat(fd_.get(), name.c_str(), nullptr, AT_SYMLINK_NOFOLLOW) == 0;
  }

  void remove(const std::string& name) const {
    if (unlinkat(fd_.get(), name.c_str(), 0) < 0 && errno != ENOENT) {
      log(LogLevel::debug, "cannot remove {} from {}: {}", quote(name), quote(path_), describe_errno(errno));
    }
  }

  /// How far the file system's clock is ahead of this host's; taken for zero if this process may not write.
  [[nodiscard]] WallClock::duration clock_lead() const {
    const std::string draft = draft_name();
    struct stat status {};
    if (const Descriptor file(create(draft)); !file || fstat(file.get(), &status) < 0) status = {};
    const auto now = WallClock::now();
    remove(draft);
    return S_ISREG(status.st_mode) ? modified(status) - now : WallClock::duration();
  }

 private:
  static std::string draft_name() { return fmt::format(".draft-{:016x}", random_id()); }

  /// A network file system sends what was written when any descriptor of the file is closed.
  static bool flush_to_other_hosts(const Descriptor& file) {
    const int twin = fcntl(file.get(), F_DUPFD_CLOEXEC, 0);
    return twin >= 0 && ::close(twin) == 0;
  }

  [[nodiscard]] int create(const std::string& name) const {
    return openat(fd_.get(), name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  }

  [[nodiscard]] std::nullopt_t skip(const std::string& name, int reason) const {
    if (reason == EMFILE || reason == ENFILE || reason == ENOMEM || reason == EIO) give_up("read", reason);
    if (reason != ENOENT && reason != ESTALE) {
      log(LogLevel::warning, "skipping registry file {}: {}", quote(name), describe_errno(reason));
    }
    return std::nullopt;
  }

  int checked(int result, std::string_view verb) const {
    if (result < 0) give_up(verb, errno);
    return result;
  }

  [[noreturn]] void give_up(std::string_view verb, int reason) const {
    fail(Errc::registry, "{}{}",
         errno_error(fmt::format("{} registry directory {}", verb, quote(path_)), reason).what(),
         sharing_ == Sharing::owner_only ? "; name another in LONGARM_REGISTRY" : "");
  }

  [[noreturn]] void refuse_as_not_private() const {
    fail(Errc::registry,
         "the default registry {} is not a directory of user {} with mode 700; remove it, or name another in "
         "LONGARM_REGISTRY",
         quote(path_), geteuid());
  }

  std::string path_;
  Sharing sharing_;
  Descriptor fd_;
};

class DirectoryWriter final : public EntryWriter {
 public:
  DirectoryWriter(std::filesystem::path path, Sharing sharing, std::uint64_t joined)
      : path_(std::move(path)), sharing_(sharing), joined_(joined) {}

  ~DirectoryWriter() override {
    try {
      if (Folder folder(path_, sharing_); !file_.empty() && folder.open()) folder.remove(file_);
    } catch (const Error& error) {
      log(LogLevel::warning, "leaving {} to expire: {}", quote(file_), error.what());
    }
  }

  // Under a new name, since a reader that saw the old file run out may be about to remove that.
  void create(const ServiceInfo& entry) override {
    Folder folder(path_, sharing_);
    folder.open_or_make();
    const std::string name = fmt::format("{}{}{}", entry_key(entry),
                                         ++files_made_ == 1 ? "" : fmt::format(".{}", files_made_), entry_suffix);
    text_ = encode_entry({entry, joined_});
    folder.write(name, text_);
    if (const std::string old = std::exchange(file_, name); !old.empty()) folder.remove(old);
  }

  bool renew(const ServiceInfo& entry) override {
    Folder folder(path_, sharing_);
    if (!folder.open() || !folder.touch(file_)) return false;
    const std::string text = encode_entry({entry, joined_});
    if (text != text_) folder.write(file_, text);
    text_ = text;
    return true;
  }

 private:
  std::filesystem::path path_;
  Sharing sharing_;
  std::uint64_t joined_;
  std::uint64_t files_made_ = 0;
  std::string file_;
  std::string text_;
};

class DirectoryRegistry final : public Registry {
 public:
  DirectoryRegistry(std::filesystem::path path, Sharing sharing) : path_(std::move(path)), sharing_(sharing) {}

  [[nodiscard]] std::string location() const override { return printable(path_.string()); }

  std::vector<ServiceInfo> list(std::string_view prefix, bool certain) override {
    return in_join_order(live_entries(prefix, certain));
  }

  [[nodiscard]] bool may_be_down() const override { return false; }

  std::unique_ptr<EntryWriter> writer_for(const ServiceInfo& service) override {
    if (sharing_ != Sharing::owner_only) warn_of_loopback(service, location());
    // A new entry is ordered after all that exist, even if their hosts' clocks are ahead of its own.
    const auto now = std::chrono::duration_cast<std::chrono::microseconds>(WallClock::now().time_since_epoch());
    auto joined = static_cast<std::uint64_t>(now.count());
    for (const Entry& earlier : live_entries(service.name, true)) {
      if (earlier.service.name == service.name) joined = std::max(joined, earlier.joined + 1);
    }
    return std::make_unique<DirectoryWriter>(path_, sharing_, joined);
  }

 private:
  std::vector<Entry> live_entries(std::string_view prefix, bool certain) {
    Folder folder(path_, sharing_);
    if (!folder.open()) return {};
    std::map<std::string, std::pair<WallClock::time_point, Entry>> newest;  // A server has two files for a moment.
    for (const std::string& name : files_to_look_at(folder, prefix)) {
      const LeaseTime before = LeaseClock::now();
      const std::optional<Folder::File> file = folder.open_file(name);
      if (!file) {
        forget(name);
        continue;
      }
      const auto age = WallClock::now() + clock_lead(folder) - file->modified;
      const Sighting sighting = note(name, file->modified, age, before);
      if (sighting.has_run_out() || age > abandoned_after) {
        if (folder.read(name, *file)) folder.remove(name);  // The directory may hold other things than entries.
      } else if (std::optional<Entry> entry =
                     certain || sighting.seems_alive() ? folder.read(name, *file) : std::nullopt) {
        auto& known = newest[entry_key(entry->service)];
        if (file->modified >= known.first) known = {file->modified, std::move(*entry)};
      }
    }
    std::vector<Entry> entries;
    entries.reserve(newest.size());
    for (auto& [id, found] : newest) entries.push_back(std::move(found.second));
    return entries;
  }

  /// A scan may miss a file that is being replaced, so those that were seen before are looked for by name.
  std::set<std::string> files_to_look_at(const Folder& folder, std::string_view prefix) {
    const std::vector<std::string> scanned = folder.files(prefix);
    std::set<std::string> names(scanned.begin(), scanned.end());
    const std::lock_guard lock(mutex_);
    for (const auto& [name, sighting] : sightings_) {
      if (std::string_view(name).substr(0, name.find('@')).starts_with(prefix)) names.insert(name);
    }
    return names;
  }

  Sighting note(const std::string& name, WallClock::time_point modified, WallClock::duration age, LeaseTime before) {
    const std::lock_guard lock(mutex_);
    Sighting& sighting = sightings_[name];
    sighting.note(modified.time_since_epoch(), age, before, LeaseClock::now());
    return sighting;
  }

  void forget(const std::string& name) {
    const std::lock_guard lock(mutex_);
    sightings_.erase(name);
  }

  /// Entries are stamped and judged by the file system's clock, so the hosts' clocks needn't agree.
  WallClock::duration clock_lead(const Folder& folder) {
    const std::lock_guard lock(mutex_);
    if (const auto now = WallClock::now(); std::chrono::abs(now - lead_measured_) > lease_time) {
      lead_ = folder.clock_lead();
      lead_measured_ = now;
    }
    return lead_;
  }

  std::filesystem::path path_;
  Sharing sharing_;
  std::mutex mutex_;
  std::map<std::string, Sighting> sightings_;  // By file.
  WallClock::duration lead_{};
  WallClock::time_point lead_measured_;
};

}  // namespace

std::shared_ptr<Registry> open_directory(std::filesystem::path path, Sharing sharing) {
  return std::make_shared<DirectoryRegistry>(std::move(path), sharing);
}

}  // namespace longarm::registry
