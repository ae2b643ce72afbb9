#include "weights/server_watch.hpp"

#include "base/error.hpp"
#include "base/text.hpp"

namespace longarm::weights {

Operation<void> ServerWatch::follow() {
  if (std::exchange(answered_, false)) asked_at_ = Clock::now();
  const AtExit drop_kept([this] { kept_.clear(); });
  while (true) {
    const Result<void> ended = co_await follow_until_failure().as_result();
    // A publisher resets connections to take back a dropped version, so a reset is no answer about what it has now.
    const bool is_reset = ended.error().errc() == Errc::connection_lost || ended.error().errc() == Errc::stale;
    const Duration pause = !is_reset ? 200ms : error_ ? 10ms : 0ms;
    if (is_reset && answered_) asked_at_ = Clock::now();
    answered_ = !is_reset;
    error_ = ended.error();
    forget();
    changed_.notify_all();
    co_await client().async_sleep(pause);
  }
}

void ServerWatch::forget() {
  kept_.clear();
  files_.clear();
  folder_id_ = 0;
}

Operation<void> ServerWatch::follow_until_failure() {
  // After waiting this long for a change it asks again, which shows that the server still answers.
  constexpr Duration longest_watch = 10s;
  connection_ = co_await service_.async_connect(server_);
  for (bool waits = false;;) {
    OpenOptions options;
    if (waits) options = {.wait = true, .timeout = longest_watch, .after = folder_id_};
    Result<Folder> found = co_await connection_->async_open_folder(name_, options).as_result();
    if (!found && found.error().errc() == Errc::not_found) {
      forget();
      waits = true;
    } else if (!found && found.error().errc() == Errc::timed_out && waits) {
      waits = false;
    } else {
      if (found) folder_seen_at_ = Clock::now();
      waits = co_await open_files(found.value());
    }
    if (!waits) continue;
    error_.reset();
    answered_ = true;
    changed_.notify_all();
  }
}

Operation<bool> ServerWatch::open_files(Folder folder) {
  if (folder.id() == folder_id_) co_return true;
  std::vector<OpenRankFile> files;
  std::vector<Operation<OpenRankFile>> opening;
  for (const RegionInfo& region : folder.regions()) {
    const std::optional<Rank> rank = rank_of_file(region.name);
    if (!rank) continue;
    // Where ranks share a server, each one's publishing changes the folder.
    const auto known =
        std::ranges::find(files_, region.id, [](const OpenRankFile& file) { return file.region.info().id; });
    if (known != files_.end() && known->rank == *rank) {
      files.push_back(*known);
    } else {
      opening.push_back(open_rank_file(*connection_, folder, *rank, {}));
    }
  }
  if (opening.empty() && files.empty())
    fail(Errc::invalid_argument, "{} is not a publisher's folder, so it has no versions; open it instead",
         quote(name_));
  for (Operation<OpenRankFile>& each : opening) {
    Result<OpenRankFile> file = co_await each.as_result();
    if (!file && file.error().errc() == Errc::stale) co_return false;
    files.push_back(file.value());
  }
  std::erase_if(kept_, [](const auto& kept) { return kept.second.opening.done(); });  // They may have been dropped.
  files_ = std::move(files);
  folder_id_ = folder.id();
  co_return true;
}

const OpenRankFile* ServerWatch::kept(const OpenRankFile& newest, std::uint64_t version) {
  Kept& kept = kept_[newest.rank];
  if (kept.version != version) {
    kept.opening = {};
    kept = {.version = version};
    kept.opening = open_kept(newest.rank, kept);
  }
  if (!kept.file) return nullptr;
  const Stamp& stamp = kept.file->file->stamp;
  return stamp.run == newest.file->stamp.run && stamp.version == version ? &*kept.file : nullptr;
}

// A version that has been dropped stays missing. After any other failure, the next look asks for it again.
Operation<void> ServerWatch::open_kept(Rank rank, Kept& kept) {
  try {
    const std::string name = version_folder_name(name_, kept.version);
    const Folder folder = co_await connection_->async_open_folder(name);
    kept.file = co_await open_rank_file(*connection_, folder, rank, {});
    changed_.notify_all();
  } catch (const Error& error) {
    if (error.origin() == Origin::network) kept.version = 0;
  }
}

}  // namespace longarm::weights
