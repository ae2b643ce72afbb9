#include "weights/server_watch.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace longarm::weights {
namespace {

constexpr Duration reconnect_pause = 200ms;
/// After waiting this long for a change, it asks again, which shows that the server still answers.
constexpr Duration longest_watch = 10s;

}  // namespace

bool ServerWatch::advance() {
  try {
    const bool moved = advance_kept();
    return advance_newest() || moved;
  } catch (const Error& error) {
    start_over(error);
    return true;
  }
}

void ServerWatch::look_again() {
  if (!connection_ || !answered_) return;
  opening_.clear();
  looking_.reset();
  answered_ = false;
  asked_at_ = Clock::now();
}

void ServerWatch::reopen() {
  if (!offers_.empty()) start_over({Errc::connection_lost, "a load from this server failed"});
}

const OpenRankFile* ServerWatch::kept(const OpenRankFile& newest, std::uint64_t version) {
  Kept& kept = kept_[newest.rank];
  if (kept.version != version) {
    kept = {.version = version};
    const WaitOptions options{.timeout = timeout_};
    kept.opening =
        connection_->async_open_folder(version_folder_name(name_, version), {.timeout = timeout_})
            .then([rank = newest.rank, options](Folder folder) { return async_open_offer(folder, rank, options); });
  }
  if (!kept.offer) return nullptr;
  const Stamp& stamp = kept.offer->file->stamp;
  return stamp.run == newest.file->stamp.run && stamp.version == version ? &*kept.offer : nullptr;
}

bool ServerWatch::advance_newest() {
  if (connecting_) {
    if (!connecting_->done()) return false;
    connection_ = std::exchange(connecting_, {})->wait();
  } else if (!connection_) {
    if (Clock::now() < connect_at_) return false;
    connecting_ = connect_();
  } else if (looking_) {
    if (!looking_->done()) return false;
    take_folder(std::exchange(looking_, {})->result());
  } else if (!opening_.empty()) {
    if (!std::all_of(opening_.begin(), opening_.end(), std::mem_fn(&Operation<OpenRankFile>::done))) return false;
    take_offers();
  } else {
    look(false);
  }
  return true;
}

bool ServerWatch::advance_kept() {
  bool moved = false;
  for (auto& [rank, kept] : kept_) {
    if (!kept.opening || !kept.opening->done()) continue;
    moved = true;
    Result<OpenRankFile> result = std::exchange(kept.opening, {})->result();
    if (result || (result.error().errc() != Errc::not_found && result.error().errc() != Errc::stale)) {
      kept.offer = result.value();
    }
  }
  return moved;
}

void ServerWatch::look(bool wait) {
  look_waits_ = wait;
  looking_ = connection_->async_open_folder(
      name_, {.wait = wait, .timeout = wait ? longest_watch : timeout_, .after = wait ? folder_id_ : 0});
}

void ServerWatch::take_folder(Result<Folder> result) {
  if (!result && look_waits_ && result.error().errc() == Errc::timed_out) return look(false);
  if (!result && result.error().errc() == Errc::not_found) {
    folder_id_ = 0;
    offers_.clear();
    kept_.clear();
    error_.reset();
  } else if (const Folder folder = result.value(); folder.id() != folder_id_) {
    for (const RegionInfo& region : folder.regions()) {
      if (const auto rank = rank_of_file(region.name)) opening_.push_back(async_open_offer(folder, *rank, {timeout_}));
    }
    if (opening_.empty()) {
      fail(Errc::invalid_argument, "{} is not a publisher's folder, so it has no versions; open it instead",
           quote(name_));
    }
    opening_id_ = folder.id();
    return;
  }
  answered_ = true;
  look(true);
}

void ServerWatch::take_offers() {
  std::vector<OpenRankFile> offers;
  for (Operation<OpenRankFile>& operation : std::exchange(opening_, {})) {
    Result<OpenRankFile> result = operation.result();
    if (!result && result.error().errc() == Errc::stale) return look(false);  // Newer ones have replaced it.
    offers.push_back(result.value());
  }
  offers_ = std::move(offers);
  folder_id_ = opening_id_;
  std::erase_if(kept_, [](const auto& kept) { return !kept.second.opening; });  // They may have been dropped by now.
  error_.reset();
  answered_ = true;
  look(true);
}

void ServerWatch::start_over(const Error& error) {
  // A publisher resets connections to take back a dropped version, so a reset is no answer about what it has now.
  const bool is_reset = error.errc() == Errc::connection_lost || error.errc() == Errc::stale;
  connect_at_ = Clock::now() + (!is_reset ? reconnect_pause : error_ ? 10ms : Duration());
  if (is_reset && answered_) asked_at_ = Clock::now();
  answered_ = !is_reset;
  error_ = error;
  kept_.clear();
  opening_.clear();
  looking_.reset();
  offers_.clear();
  folder_id_ = 0;
  connection_.reset();
}

}  // namespace longarm::weights
