#include "cli/output_folder.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <atomic>
#include <csignal>
#include <cstdio>

#include "base/error.hpp"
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

OutputFolder::OutputFolder(std::string root, const std::vector<std::string>& paths)
    : tree_(std::move(root)), id_(random_id()), most_unnamed_(spare_descriptors()) {
  files_.reserve(paths.size());
  for (const std::string& path : paths) files_.push_back({path});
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
  tree_.remove_made();
}

void OutputFolder::write(std::size_t index, ConstBytes bytes, bool last) {
  File& file = files_[index];
  const std::string name = tree_.shown_name(file.path);
  if (!file.draft) {
    const int parent = tree_.parent_of(file.path);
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
    const std::string action = "write " + tree_.shown_name(file.path);
    const std::string hidden = hidden_name(index);
    check(link_draft(file.draft, tree_.parent_of(file.path), hidden.c_str()), action);
    file.named = true;
    file.draft = {};
  }
  for (std::size_t index = 0; index < files_.size(); ++index) place(index);
  committed_ = true;
  for (const File& file : files_) {
    if (file.earlier.empty() || unlinkat(tree_.parent_of(file.path), file.earlier.c_str(), 0) == 0) continue;
    const int reason = errno;
    log(LogLevel::warning, "{}", errno_error("remove what was " + tree_.shown_name(file.path), reason).what());
  }
}

void OutputFolder::place(std::size_t index) {
  File& file = files_[index];
  const int parent = tree_.parent_of(file.path);
  const std::string action = "write " + tree_.shown_name(file.path);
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
    throw errno_error("write " + tree_.shown_name(file.path), EISDIR);
  }
}

void OutputFolder::undo(std::size_t index) {
  File& file = files_[index];
  file.draft = {};
  if (!file.named) return;
  const int parent = tree_.parent_of(file.path);
  const std::string action = "restore " + tree_.shown_name(file.path);
  const std::string leaf = file.path.filename();
  if (!file.earlier.empty()) check(renameat(parent, file.earlier.c_str(), parent, leaf.c_str()), action);
  if (file.placed && !file.earlier.empty()) return;
  const std::string ours = file.placed ? leaf : hidden_name(index);
  if (unlinkat(parent, ours.c_str(), 0) < 0 && errno != ENOENT) throw errno_error(action);
}

std::string OutputFolder::hidden_name(std::size_t index) const {
  return fmt::format(".longarm-{:016x}-{}", id_, index);
}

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
