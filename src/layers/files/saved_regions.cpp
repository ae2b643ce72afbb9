#include "files/saved_regions.hpp"

#include <algorithm>
#include <cstring>

#include <longarm/gpu.hpp>
#include <map>
#include "base/digest.hpp"
#include "base/error.hpp"
#include "base/file_stamp.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "files/draft_file.hpp"
#include "files/folder_walk.hpp"
#include "files/input_file.hpp"

namespace longarm::files {
namespace {

/// Clients may be writing meanwhile, so the digest that this returns is of the copy that went to the file.
std::string write_snapshot(DraftFile& file, ConstBytes memory) {
  std::vector<std::byte> piece(256_KiB);
  Digest digest;
  for (std::size_t offset = 0; offset < memory.size(); offset += piece.size()) {
    piece.resize(std::min(piece.size(), memory.size() - offset));
    std::memcpy(piece.data(), memory.data() + offset, piece.size());
    digest.add(piece);
    file.write(piece);
  }
  return digest.text();
}

struct stat facts_of(const DraftFile& file, const std::string& action) {
  struct stat facts {};
  check(fstat(file.fd(), &facts), action);
  return facts;
}

SavedRegions::OnDisk replace_file(const std::filesystem::path& path, ConstBytes memory) {
  const std::string action = "write " + quote(path.string());
  // The hidden name is always the same, so that what a killed server has left is replaced.
  DraftFile draft(path, 0600, fmt::format(".longarm-{:016x}", quick_hash(path.filename().string())));
  std::string digest = write_snapshot(draft, memory);
  const auto written = FileStamp::of(facts_of(draft, action));
  written.settle(draft.fd());
  draft.commit();
  // Others can write to the file from when it has its name, and the renaming is part of its version.
  const struct stat now = facts_of(draft, action);
  return {FileStamp::of(now) == written ? file_version(now) : "unknown", std::move(digest)};
}

/// Empty if it isn't there.
std::string version_on_disk(const std::filesystem::path& path) {
  struct stat file {};
  return stat(path.c_str(), &file) == 0 ? file_version(file) : "";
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

// A lock on the file would go with its next save. So this locks a byte of its folder, where only shared locks are to be
// had, and then looks for another.
std::shared_ptr<const Descriptor> SavedRegions::claim(const std::filesystem::path& file) {
  const std::string action = "save to " + quote(file.string());
  auto folder = std::make_shared<Descriptor>(
      check(::open(file.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), action));
  struct flock byte {};
  byte.l_type = F_RDLCK;
  byte.l_start = static_cast<off_t>(quick_hash(file.filename().string()) >> 2U);
  byte.l_len = 1;
  check(fcntl(folder->get(), F_OFD_SETLK, &byte), action);
  byte.l_type = F_WRLCK;
  check(fcntl(folder->get(), F_OFD_GETLK, &byte), action);
  if (byte.l_type == F_UNLCK) return folder;
  fail(Errc::access_denied, "cannot {}: another server saves to it, or a last save is still being tried", action);
}

void SavedRegions::keep(const std::vector<Wanted>& wanted) {
  const std::lock_guard lock(saving_);
  {
    const std::lock_guard status_lock(status_mutex_);
    std::map<std::shared_ptr<const Descriptor>, Kept*> by_claim;
    for (Kept& kept : kept_) {
      kept.dropped = true;
      by_claim[kept.wanted.claim] = &kept;
    }
    for (const Wanted& one : wanted) {
      const TimePoint due = deadline_after(Clock::now(), one.every);
      Kept*& same = by_claim[one.claim];
      if (same == nullptr) same = &kept_.emplace_back(Kept{one, due, {}});
      same->wanted = one;
      same->due = std::min(same->due, due);
      same->status.name = one.name;
      same->dropped = false;
    }
  }
  for (Kept& kept : kept_) {
    if (kept.dropped) save(kept);
  }
  forget_dropped();
  if (!kept_.empty() && !ticker_) ticker_.emplace("longarm-save", 0ms, [this] { return save_one_due(); });
  if (ticker_) ticker_->wake();
}

void SavedRegions::forget_dropped() {
  const std::lock_guard lock(status_mutex_);
  kept_.remove_if([](const Kept& kept) { return kept.dropped && kept.current; });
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

Duration SavedRegions::save_one_due() {
  const std::lock_guard lock(saving_);
  const auto next = std::ranges::min_element(kept_, {}, &Kept::due);
  if (next == kept_.end()) return Duration::max();
  if (next->due > Clock::now()) return std::chrono::ceil<Duration>(next->due - Clock::now());
  save(*next);
  forget_dropped();
  return 1ms;  // Even with more due, so that a stop or a reload gets the lock.
}

bool SavedRegions::save(Kept& kept) {
  const std::filesystem::path& file = kept.wanted.file;
  Status status = kept.status;
  const auto began = std::chrono::system_clock::now();
  try {
    Digest present;
    present.add(kept.wanted.region.bytes());
    if (std::string version = version_on_disk(file); version != kept.on_disk.version) {
      kept.on_disk = {std::move(version), digest_on_disk(file)};
    }
    if (present.text() != kept.on_disk.digest) {
      kept.on_disk.version = "unknown";  // A save that fails may have replaced the file all the same.
      kept.on_disk = replace_file(file, kept.wanted.region.bytes());
      ++status.saves;
      log(LogLevel::debug, "saved {}", quote(status.name));
    }
    status.current_at = began;
  } catch (const std::exception& error) {
    ++status.failures;
    log(LogLevel::error, "did not save {}: {}", quote(status.name), error.what());
  }
  kept.due = deadline_after(Clock::now(), kept.wanted.every);
  const std::lock_guard lock(status_mutex_);
  return kept.current = std::exchange(kept.status, status).failures == status.failures;
}

}  // namespace longarm::files

void longarm::Region::save(const std::filesystem::path& path) const {
  if (is_on_gpu(bytes())) fail(Errc::not_supported, "a region on a GPU can't be saved; copy it to the host first");
  files::DraftFile draft(path, 0666, files::random_draft_name());
  files::write_snapshot(draft, bytes());
  draft.commit();
}
