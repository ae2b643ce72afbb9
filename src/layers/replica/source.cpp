#include "replica/source.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace longarm::replica {
namespace {

/// Also the most regions that are being opened at once.
constexpr std::size_t most_pieces = 256;
/// Beyond this many open regions, those that no piece needs are closed.
constexpr std::size_t most_open = 2 * most_pieces;

[[noreturn]] void fail_other_contents(const Connection& server, std::string_view name) {
  fail(Errc::stale, "{} on {} has other contents than those being read; start again to read the new ones", quote(name),
       server.info().peer);
}

}  // namespace

ReplicaSource::ReplicaSource(const Contents& contents, Holding holding, std::vector<bool> has)
    : client_(holding.connection.client()),
      contents_(&contents),
      holding_(std::move(holding)),
      server_id_(holding_->connection.info().server_id),
      has_(std::move(has)) {}

Operation<std::shared_ptr<ReplicaSource>> ReplicaSource::join(Connection server, const Contents& contents) {
  Holding holding{server};
  const OpenOptions options{.timeout = replica_patience};
  std::vector<bool> has;
  if (contents.origin.folder) {
    const std::string name = contents.name + "/";
    holding.folder = co_await server.async_open_folder(name, options);
    for (std::size_t index = 0; index < contents.regions.size(); ++index) {
      const RegionInfo* found = find_region(holding.folder->regions(), contents.inner_name(index));
      has.push_back(found != nullptr && same_contents(*found, contents.regions[index]));
    }
  } else {
    holding.first = co_await server.async_open(contents.name, options);
    has.push_back(same_contents(holding.first->info(), contents.regions[0]));
  }
  if (std::ranges::count(has, true) == 0) fail_other_contents(server, contents.name);
  co_return std::make_shared<ReplicaSource>(contents, std::move(holding), std::move(has));
}

bool ReplicaSource::has_room(bool within_window) const {
  return pieces_ < most_pieces && (!within_window || in_flight_ < window());
}

Operation<void> ReplicaSource::read(const Piece& piece, Duration timeout) {
  ++pieces_;
  in_flight_ += piece.size;
  const AtExit unload([&] {
    --pieces_;
    in_flight_ -= piece.size;
  });
  std::optional<RemoteRegion> region = only_ ? only_ : piece.region == 0 ? holding_->first : std::nullopt;
  if (!region) region = co_await open(piece.region, timeout);
  const TimePoint started = Clock::now();
  co_await piece.read_from(*region, timeout);
  note_arrival(piece.size, started);
}

Operation<RemoteRegion> ReplicaSource::open(std::size_t index, Duration timeout) {
  while (opened_.contains(index)) {
    if (opened_[index]) co_return *opened_[index];
    co_await one_opened_.wait(client_);
  }
  if (opened_.size() >= most_open) std::erase_if(opened_, [](const auto& known) { return known.second.has_value(); });
  opened_[index];
  const AtExit tell([&] {
    if (!opened_[index]) opened_.erase(index);
    one_opened_.notify_all();
  });
  const RegionInfo& wanted = contents_->regions[index];
  Operation<RemoteRegion> opening = holding_->folder
                                        ? holding_->folder->async_open(contents_->inner_name(index), {timeout})
                                        : holding_->connection.async_open(wanted.name, {.timeout = timeout});
  const RemoteRegion region = co_await opening;
  if (!same_contents(region.info(), wanted)) fail_other_contents(holding_->connection, wanted.name);
  opened_[index] = region;
  co_return region;
}

void ReplicaSource::note_arrival(std::size_t size, TimePoint started) {
  const TimePoint now = Clock::now();
  window_.note(size, started, now);
  if (size > piece_size / 2) {
    if (timed_ == 32) {
      busy_ /= 2;
      timed_ /= 2;
    }
    busy_ += now - std::max(started, last_arrival_);
    ++timed_;
  }
  last_arrival_ = now;
}

void ReplicaSource::let_go_of(std::size_t region) {
  if (const auto known = opened_.find(region); known != opened_.end() && known->second) opened_.erase(known);
}

void ReplicaSource::disconnect() const {
  if (holding_) holding_->connection.close();
}

}  // namespace longarm::replica
