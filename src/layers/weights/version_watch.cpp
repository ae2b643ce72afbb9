#include "weights/version_watch.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "base/waiting.hpp"

namespace longarm::weights {
namespace {

constexpr Duration retry_pause = 50ms;
/// How long a complete version is held back for silent servers, which may have a newer one.
constexpr Duration wait_for_newer = 500ms;
/// How long silent servers get before a rank is reported missing.
constexpr Duration wait_for_missing = 5s;

/// Whether waiting can't help: the caller has made a mistake, or the files are damaged.
bool is_lasting(const Error& error) { return error.origin() == Origin::caller || error.errc() == Errc::corrupt; }

}  // namespace

VersionWatch::VersionWatch(const Client& client, std::string_view location, std::optional<Duration> timeout)
    : location_(Location::parse(location)),
      service_(client, location_.address),
      name_(location_.region.substr(0, location_.region.size() - (location_.region.ends_with('/') ? 1 : 0))),
      timeout_(timeout.value_or(client.options().timeout)) {}

Operation<std::shared_ptr<Loader>> VersionWatch::next(bool wait) {
  const std::shared_ptr<VersionWatch> alive = shared_from_this();
  if (std::exchange(is_in_next_, true)) fail(Errc::invalid_argument, "this follower is waiting for a version already");
  const AtExit leave([this] { is_in_next_ = false; });
  const TimePoint deadline = deadline_after(Clock::now(), timeout_);
  if (last_record_ && last_record_->load_failed.exchange(false)) {
    offers_last_again_ = true;
    close_files();
    co_await client().async_sleep(
        std::min(retry_pause, timeout_));  // A failure that repeats must not make the program spin.
  }

  Operation<void> following = follow_servers();
  while (true) {
    if (following.done()) co_await following;
    const bool is_late = Clock::now() >= deadline;
    const std::vector<Run> all = runs();
    const std::optional<Version> version = find_version(all);
    if (version && (has_heard_all(wait_for_newer) || is_late)) co_return take(*version);
    throw_if_hopeless();
    const auto is_too_quick = [](const auto& server) { return server.second.is_too_quick(wait_for_missing); };
    const bool lacks_rank =
        std::ranges::none_of(all, &Run::has_all_ranks) && std::ranges::none_of(servers_, is_too_quick);
    if (!wait && lacks_rank && has_heard_all(wait_for_missing)) fail(Errc::not_found, "{}", describe(all));
    if (is_late) fail(Errc::timed_out, "gave up after {}: {}", format_duration(timeout_), describe(all));
    co_await changed_.wait(client(), std::min<Duration>(100ms, timeout_));
  }
}

Operation<void> VersionWatch::follow_servers() {
  std::map<std::uint64_t, Operation<void>> following;
  const AtExit hurry([&] {
    for (auto& [id, operation] : following) cancel_in_a_hurry(operation, wait_for_newer);
  });
  for (auto& [id, server] : servers_) following[id] = server.follow();
  std::vector<ServiceInfo> listed;
  for (Operation<std::vector<ServiceInfo>> listing = service_.async_servers(250ms);;) {
    Result<std::vector<ServiceInfo>> result = co_await listing.as_result();
    has_listed_ = true;
    listing_error_ = result ? std::nullopt : std::optional(result.error());
    if (listing_error_ && is_lasting(*listing_error_)) throw Error(*listing_error_);
    if (result) listed = result.value();
    for (const ServiceInfo& server : listed) {
      const auto [watch, is_new] = servers_.try_emplace(server.server_id, service_, server, name_, changed_);
      if (is_new) following[server.server_id] = watch->second.follow();
    }
    // An entry is only a hint: a server that still has files stays until it fails.
    for (auto server = servers_.begin(); server != servers_.end() && !listing_error_;) {
      const bool stays =
          !server->second.files().empty() || std::ranges::count(listed, server->first, &ServiceInfo::server_id) > 0;
      if (!stays) following.erase(server->first);
      server = stays ? std::next(server) : servers_.erase(server);
    }
    changed_.notify_all();
    if (service_.name().empty()) co_await client().async_sleep(Duration::max());
    listing = service_.async_wait_for_change(listed, {Duration::max()});
  }
}

bool VersionWatch::has_heard_all(Duration patience) const {
  const auto is_awaited = [&](const auto& server) { return server.second.is_awaited(patience); };
  return has_listed_ && std::none_of(servers_.begin(), servers_.end(), is_awaited);
}

std::uint64_t VersionWatch::Run::newest_of(const std::vector<Holding>& rank) {
  std::uint64_t newest = 0;
  for (const Holding& holding : rank) newest = std::max(newest, holding.offer->file->stamp.version);
  return newest;
}

std::vector<VersionWatch::Run> VersionWatch::runs() {
  std::vector<Run> all;
  for (auto& [id, server] : servers_) {
    for (const OpenRankFile& offer : server.files()) {
      const Stamp& stamp = offer.file->stamp;
      auto run = std::find_if(all.begin(), all.end(), [&](const Run& known) {
        return known.name == stamp.run && known.world_size == offer.rank.world_size;
      });
      if (run == all.end()) run = all.insert(run, {stamp.run, offer.rank.world_size, stamp.started, {}});
      run->started = std::min(run->started, stamp.started);
      run->ranks[offer.rank.index].push_back({&server, &offer});
    }
  }
  std::sort(all.begin(), all.end(), [](const Run& a, const Run& b) { return a.started > b.started; });
  return all;
}

bool VersionWatch::may_follow(const Run& run, const std::vector<Run>& all) const {
  if (!last_ || run.name == last_->run) return true;
  if (superseded_runs_.contains(run.name)) return false;
  // A run that seems older may be on a host whose clock is behind.
  return run.started > last_->started ||
         std::none_of(all.begin(), all.end(), [&](const Run& other) { return other.name == last_->run; });
}

std::optional<VersionWatch::Version> VersionWatch::find_version(const std::vector<Run>& all) const {
  const auto run =
      std::find_if(all.begin(), all.end(), [&](const Run& r) { return r.has_all_ranks() && may_follow(r, all); });
  if (run == all.end()) return std::nullopt;
  std::uint64_t number = UINT64_MAX;
  for (const auto& [index, rank] : run->ranks) number = std::min(number, Run::newest_of(rank));
  if (last_ && run->name == last_->run &&
      (number < last_->version || (number == last_->version && !offers_last_again_)))
    return std::nullopt;

  Version version;
  for (const auto& [index, rank] : run->ranks) {
    std::vector<const OpenRankFile*>& offers = version.emplace_back();
    for (const auto& [server, offer] : rank) {
      if (offer->file->stamp.version == number) offers.push_back(offer);
    }
    for (auto ahead = rank.begin(); offers.empty() && ahead != rank.end(); ++ahead) {
      if (ahead->offer->file->stamp.version < number) continue;
      if (const OpenRankFile* kept = ahead->server->kept(*ahead->offer, number)) offers.push_back(kept);
    }
  }
  if (std::any_of(version.begin(), version.end(), [](const auto& offers) { return offers.empty(); }))
    return std::nullopt;
  return version;
}

std::shared_ptr<Loader> VersionWatch::take(const Version& version) {
  // First, so that a version whose ranks disagree is reported once.
  const Stamp& stamp = version.front().front()->file->stamp;
  if (last_ && last_->run != stamp.run && last_->started < stamp.started) superseded_runs_.insert(last_->run);
  last_ = stamp;
  offers_last_again_ = false;
  std::shared_ptr<Loader> loader = make_loader(version);
  last_record_ = loader->version();
  return loader;
}

Operation<std::shared_ptr<Loader>> VersionWatch::open_kept(const Loader& sibling, std::uint64_t number) {
  const std::vector<Connection>& servers = sibling.servers();
  const std::string folder_name = version_folder_name(name_, number);
  std::vector<Operation<OpenRankFile>> opening;
  for (unsigned rank = 0; rank < servers.size(); ++rank) {
    const auto open = [server = servers[rank], place = Rank{rank, static_cast<unsigned>(servers.size())}](
                          const Folder& folder) { return open_rank_file(server, folder, place, {}); };
    opening.push_back(servers[rank].async_open_folder(folder_name).then(open));
  }
  co_await when_all(opening);
  std::vector<OpenRankFile> files;
  files.reserve(opening.size());
  Version version;
  for (Operation<OpenRankFile>& opened : opening) {
    const Stamp& stamp = files.emplace_back(opened.wait()).file->stamp;
    if (stamp.version != number || stamp.run != sibling.version()->files.front()->stamp.run)
      fail(Errc::stale, "{} is of another run by now", quote(folder_name));
    version.push_back({&files.back()});
  }
  co_return make_loader(version);
}

std::shared_ptr<Loader> VersionWatch::make_loader(const Version& version) const {
  const Stamp& stamp = version.front().front()->file->stamp;
  Files files;
  std::vector<std::vector<RemoteRegion>> regions;
  for (const std::vector<const OpenRankFile*>& offers : version) {
    const OpenRankFile& first = *offers.front();
    files.push_back(first.file);
    std::vector<RemoteRegion>& holders = regions.emplace_back(1, first.region);
    for (const OpenRankFile* copy : std::span(offers).subspan(1)) {
      const std::string& digest = copy->region.info().digest;
      if (!digest.empty() && digest == first.region.info().digest) holders.push_back(copy->region);
      const auto of_tensors = [](const OpenRankFile& offer) { return offer.file->digests.substr(digest_line_size); };
      if (!first.file->digests.empty() && !copy->file->digests.empty() && of_tensors(first) != of_tensors(*copy)) {
        fail(Errc::corrupt,
             "two servers have rank {} of version {} of {}, with different tensors; give each rank its own number",
             first.rank.index, stamp.version, quote(name_));
      }
    }
  }

  const bool same = last_record_ && same_layout(last_record_->files, files);
  auto record = std::make_shared<VersionRecord>(
      files, same ? last_record_->planner : std::make_shared<Planner>(TensorIndex::of_ranks(files)));
  FileSource source{std::make_shared<replica::ReplicaReader>(regions),
                    {},
                    Transport::local,
                    fmt::format("version {} of {}", stamp.version, quote(name_))};
  for (const std::vector<RemoteRegion>& copies : regions) {
    source.regions.push_back(source.regions.size());
    for (const RemoteRegion& copy : copies) {
      if (source.transport == Transport::local) source.transport = copy.transport();
    }
  }
  for (const std::vector<const OpenRankFile*>& offers : version) source.servers.push_back(offers.front()->server);
  return std::make_shared<Loader>(std::move(record), std::move(source));
}

void VersionWatch::throw_if_hopeless() const {
  const Error* lasting = nullptr;
  for (const auto& [id, server] : servers_) {
    if (!server.files().empty() || !server.has_answered()) return;
    if (server.error() && is_lasting(*server.error())) lasting = &*server.error();
  }
  if (lasting != nullptr) throw Error(*lasting);
}

std::string VersionWatch::describe(const std::vector<Run>& all) const {
  std::string text = fmt::format("{} has no {}complete version of {}", printable(location_.address),
                                 last_ ? "new " : "", quote(name_));
  if (all.empty()) {
    text += servers_.empty() ? ": no server has that name" : ": no rank has published one";
  } else if (const Run& run = all.front(); !run.has_all_ranks()) {
    unsigned missing = 0;
    while (run.ranks.contains(missing)) ++missing;
    text +=
        fmt::format(": rank {} of {} is missing{}", missing, run.world_size,
                    location_.address.starts_with('@') ? "" : "; to reach all ranks, use the @name of their servers");
  } else {
    const auto [last, first] = std::minmax_element(
        run.ranks.begin(), run.ranks.end(),
        [](const auto& a, const auto& b) { return Run::newest_of(a.second) < Run::newest_of(b.second); });
    text += fmt::format(": rank {} is at version {}", last->first, Run::newest_of(last->second));
    if (Run::newest_of(last->second) != Run::newest_of(first->second)) {
      text += fmt::format(", and rank {} at {}", first->first, Run::newest_of(first->second));
    }
  }
  if (listing_error_) return text + "; " + listing_error_->what();
  for (const auto& [id, server] : servers_) {
    if (server.error()) return text + "; " + server.error()->what();
  }
  const auto has_answered = [](const auto& server) { return server.second.has_answered(); };
  return std::all_of(servers_.begin(), servers_.end(), has_answered) ? text : text + "; a server has not answered";
}

}  // namespace longarm::weights
