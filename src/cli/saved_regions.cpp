#include "cli/saved_regions.hpp"

#include <algorithm>
#include <cstring>

#include "base/digest.hpp"
#include "base/error.hpp"
#include "base/helper_threads.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "cli/input_file.hpp"
#include "cli/output_file.hpp"

namespace longarm::cli {
namespace {

/// Clients may be writing meanwhile, so the digest that this returns is of the copy that went to the file.
std::string write_snapshot(const Descriptor& file, ConstBytes memory, const std::string& name) {
  std::vector<std::byte> piece(256_KiB);
  Digest digest;
  for (std::size_t offset = 0; offset < memory.size(); offset += piece.size()) {
    piece.resize(std::min(piece.size(), memory.size() - offset));
    std::memcpy(piece.data(), memory.data() + offset, piece.size());
    digest.add(piece);
    write_all(file.get(), piece, name);
  }
  return digest.text();
}

std::string replace_file(const std::filesystem::path& path, ConstBytes memory) {
  const std::string action = "write " + quote(path.string());
  const std::string leaf = path.filename();
  // Always the same, so that what a killed server has left is replaced.
  const std::string hidden = fmt::format(".longarm-{:016x}", quick_hash(leaf));
  const Descriptor folder(check(::open(path.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), action));
  const auto remove_hidden = [&] { return unlinkat(folder.get(), hidden.c_str(), 0) == 0 || errno == ENOENT; };
  if (!remove_hidden()) throw errno_error(action);
  try {
    bool named = false;
    const auto take_name = [&] {
      named = true;
      return hidden.c_str();
    };
    const Descriptor draft = open_draft(folder.get(), leaf, true, take_name, action);
    std::string digest = write_snapshot(draft, memory, quote(path.string()));
    check(fsync(draft.get()), action);
    if (!named) check(link_draft(draft, folder.get(), hidden.c_str()), action);
    check(renameat(folder.get(), hidden.c_str(), folder.get(), leaf.c_str()), action);
    check(fsync(folder.get()), action);
    return digest;
  } catch (const Error&) {
    remove_hidden();
    throw;
  }
}

/// Empty if it can't be read, so that it is saved.
std::string digest_on_disk(const std::filesystem::path& path) {
  try {
    return InputFile(path).digest();
  } catch (const Error&) {
    return "";
  }
}

}  // namespace

SavedRegions::~SavedRegions() {
  {
    const std::lock_guard lock(saving_);
    closing_ = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void SavedRegions::keep(const std::vector<Wanted>& wanted) {
  const std::lock_guard lock(saving_);
  std::list<Kept> next;
  for (const Wanted& one : wanted) next.push_back({one, deadline_after(Clock::now(), one.every), "", {one.name}});
  for (Kept& old : kept_) {
    const auto same = std::ranges::find_if(next, [&](const Kept& one) {
      return one.wanted.file == old.wanted.file && one.wanted.region.bytes().data() == old.wanted.region.bytes().data();
    });
    if (same == next.end()) {
      save(old);
      continue;
    }
    *same = {same->wanted, std::min(same->due, old.due), old.saved_digest, old.status};
    same->status.name = same->wanted.name;
  }
  {
    const std::lock_guard status_lock(status_mutex_);
    kept_.swap(next);
  }
  if (!kept_.empty() && !thread_.joinable()) thread_ = start_thread("longarm-save", [this] { run(); });
  changed_.notify_one();
}

std::size_t SavedRegions::save_all() {
  const std::lock_guard lock(saving_);
  return std::ranges::count_if(kept_, [&](Kept& kept) { return !save(kept); });
}

std::vector<SavedRegions::Status> SavedRegions::status() const {
  const std::lock_guard lock(status_mutex_);
  std::vector<Status> all;
  all.reserve(kept_.size());
  for (const Kept& kept : kept_) all.push_back(kept.status);
  return all;
}

void SavedRegions::run() {
  std::unique_lock lock(saving_);
  while (!closing_) {
    const auto next = std::ranges::min_element(kept_, {}, &Kept::due);
    const bool is_due = next != kept_.end() && next->due <= Clock::now();
    if (is_due) save(*next);
    // Even with more due, it lets go of the lock for long enough that a stop or a reload gets it.
    const TimePoint until = is_due ? Clock::now() + 1ms : next != kept_.end() ? next->due : never;
    changed_.wait_until(lock, std::min(until, Clock::now() + 24h));
  }
}

bool SavedRegions::save(Kept& kept) {
  Status status = kept.status;
  const auto began = std::chrono::system_clock::now();
  try {
    Digest present;
    present.add(kept.wanted.region.bytes());
    std::error_code as_if_gone;
    if (kept.saved_digest.empty()) kept.saved_digest = digest_on_disk(kept.wanted.file);
    if (present.text() != kept.saved_digest || !std::filesystem::exists(kept.wanted.file, as_if_gone)) {
      kept.saved_digest.clear();
      kept.saved_digest = replace_file(kept.wanted.file, kept.wanted.region.bytes());
      ++status.saves;
      log(LogLevel::debug, "saved {}", quote(status.name));
    }
    status.current_at = began;
  } catch (const std::exception& error) {
    ++status.failures;
    log(LogLevel::error, "did not save {}, whose file stays whole: {}", quote(status.name), error.what());
  }
  kept.due = deadline_after(Clock::now(), kept.wanted.every);
  const std::lock_guard lock(status_mutex_);
  return std::exchange(kept.status, status).failures == status.failures;
}

}  // namespace longarm::cli
