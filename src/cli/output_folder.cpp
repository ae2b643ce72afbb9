#include "cli/output_folder.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <atomic>
#include <csignal>
#include <cstdio>

#include "base/error.hpp"
#include "base/invariant.hpp"
#include "base/log.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "cli/output_file.hpp"
#include "cli/process.hpp"

namespace longarm::cli {
namespace {

constexpr std::array deferred_signals{SIGINT, SIGTERM, SIGHUP};
std::atomic<int> noted_signal{0};

void note_signal(int signal) { noted_signal = signal; }

std::size_t spare_descriptors() {
  raise_resource_limits();
  rlimit limit{};
  check(getrlimit(RLIMIT_NOFILE, &limit), "read the limit on descriptors");
  return std::min<rlim_t>(limit.rlim_cur / 4, 65536);
}

}  // namespace

bool stays_inside(std::string_view relative) {
  const std::string enclosed = fmt::format("/{}/", relative);
  const auto has = [&](std::string_view part) { return enclosed.find(part) != std::string::npos; };
  return !has("//") && !has("/./") && !has("/../") && !has({"\0", 1});
}

OutputFolder::OutputFolder(std::string root, const std::vector<std::string>& paths)
    : root_(std::move(root)), id_(random_id()), most_unnamed_(spare_descriptors()) {
  files_.reserve(paths.size());
  for (const std::string& path : paths) {
    LONGARM_INVARIANT(stays_inside(path));
    files_.push_back({path});
  }
  make_root();
}

OutputFolder::~OutputFolder() {
  if (committed_) return;
  for (std::size_t index = 0; index < files_.size(); ++index) {
    try {
      undo(index);
    } catch (const Error& error) {
      log(LogLevel::error, "{}", error.what());
    }
  }
  // This fails only for a folder that someone else has put a file in, which is then meant to stay.
  for (auto folder = made_.rbegin(); folder != made_.rend(); ++folder) std::ignore = rmdir(folder->c_str());
}

void OutputFolder::make_root() {
  std::error_code error;
  std::filesystem::path outer;
  for (const std::filesystem::path& part : std::filesystem::path(root_)) {
    outer /= part;
    if (std::filesystem::create_directory(outer, error)) made_.push_back(outer);
    if (error) throw errno_error("make folder " + quote(root_), error.value());
  }
  root_descriptor_ = Descriptor(check(::open(root_.c_str(), folder_flags), "write in " + quote(root_)));
}

int OutputFolder::parent_of(const File& file) {
  const std::filesystem::path wanted = file.path.parent_path();
  if (wanted.empty()) return root_descriptor_.get();
  if (parent_ && wanted == parent_path_) return parent_.get();

  const std::string action = "write " + shown_name(file);
  Descriptor folder;
  std::filesystem::path reached = root_;
  for (const std::filesystem::path& part : wanted) {
    const int outer = folder ? folder.get() : root_descriptor_.get();
    reached /= part;
    if (mkdirat(outer, part.c_str(), 0777) == 0) {
      made_.push_back(reached);
    } else if (errno != EEXIST) {
      throw errno_error(action);
    }
    const int inner = openat(outer, part.c_str(), folder_flags | O_NOFOLLOW);
    if (inner < 0 && errno == ENOTDIR) {
      fail(Errc::access_denied, "cannot {}: {} is a file or a symbolic link, not a folder; remove it", action,
           quote(part.string()));
    }
    folder = Descriptor(check(inner, action));
  }
  parent_path_ = wanted;
  parent_ = std::move(folder);
  return parent_.get();
}

void OutputFolder::write(std::size_t index, ConstBytes bytes, bool last) {
  File& file = files_[index];
  const std::string name = shown_name(file);
  if (!file.draft) {
    const int parent = parent_of(file);
    refuse_folder_at(file, parent);
    const std::string hidden = hidden_name(index);
    const auto take_name = [&] {
      file.named = true;
      return hidden.c_str();
    };
    file.draft = open_draft(parent, file.path.filename(), index < most_unnamed_, take_name, "write " + name);
  }
  write_all(file.draft.get(), bytes, name);
  if (!last) return;
  check_written(file.draft, "write " + name);
  if (file.named) file.draft = {};
}

// Whatever can fail for lack of room is done for all the files before the first of them replaces another.
void OutputFolder::commit() {
  for (std::size_t index = 0; index < files_.size(); ++index) {
    File& file = files_[index];
    if (file.named) continue;
    const std::string action = "write " + shown_name(file);
    const std::string hidden = hidden_name(index);
    check(link_draft(file.draft, parent_of(file), hidden.c_str()), action);
    file.named = true;
    file.draft = {};
  }
  for (std::size_t index = 0; index < files_.size(); ++index) place(index);
  committed_ = true;
  for (const File& file : files_) {
    if (file.earlier.empty() || unlinkat(parent_of(file), file.earlier.c_str(), 0) == 0) continue;
    const int reason = errno;
    log(LogLevel::warning, "{}", errno_error("remove what was " + shown_name(file), reason).what());
  }
}

void OutputFolder::place(std::size_t index) {
  File& file = files_[index];
  const int parent = parent_of(file);
  const std::string action = "write " + shown_name(file);
  const std::string draft = hidden_name(index);
  const std::string leaf = file.path.filename();
  refuse_folder_at(file, parent);
  if (renameat2(parent, draft.c_str(), parent, leaf.c_str(), RENAME_EXCHANGE) == 0) {
    file.earlier = draft;
  } else {
    if (errno != ENOENT) {  // Not every file system can exchange two names.
      const std::string aside = draft + ".old";
      const bool moved = renameat(parent, leaf.c_str(), parent, aside.c_str()) == 0;
      if (!moved && errno != ENOENT) throw errno_error(action);
      if (moved) file.earlier = aside;
    }
    check(renameat(parent, draft.c_str(), parent, leaf.c_str()), action);
  }
  file.placed = true;
}

void OutputFolder::refuse_folder_at(const File& file, int parent) const {
  struct stat found {};
  if (fstatat(parent, file.path.filename().c_str(), &found, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(found.st_mode)) {
    throw errno_error("write " + shown_name(file), EISDIR);
  }
}

void OutputFolder::undo(std::size_t index) {
  File& file = files_[index];
  file.draft = {};
  if (!file.named) return;
  const int parent = parent_of(file);
  const std::string action = "restore " + shown_name(file);
  const std::string leaf = file.path.filename();
  if (!file.earlier.empty()) check(renameat(parent, file.earlier.c_str(), parent, leaf.c_str()), action);
  if (file.placed && !file.earlier.empty()) return;
  const std::string ours = file.placed ? leaf : hidden_name(index);
  if (unlinkat(parent, ours.c_str(), 0) < 0 && errno != ENOENT) throw errno_error(action);
}

std::string OutputFolder::hidden_name(std::size_t index) const {
  return fmt::format(".longarm-{:016x}-{}", id_, index);
}

std::string OutputFolder::shown_name(const File& file) const { return quote((root_ / file.path).string()); }

DeferredSignals::DeferredSignals() {
  for (std::size_t index = 0; index < deferred_signals.size(); ++index) {
    earlier_[index] = std::signal(deferred_signals[index], note_signal);
    if (earlier_[index] == SIG_IGN) std::signal(deferred_signals[index], SIG_IGN);
  }
}

DeferredSignals::~DeferredSignals() {
  for (std::size_t index = 0; index < deferred_signals.size(); ++index) {
    std::signal(deferred_signals[index], earlier_[index]);
  }
  if (noted_signal != 0) die_of(noted_signal);
}

void DeferredSignals::check() {
  if (noted_signal != 0) fail(Errc::cancelled, "stopped by a signal");
}

}  // namespace longarm::cli
