// The life of a read: it waits its turn, its pieces go to the servers that have room, and those that fail go to others.

#include "replica/replica_reader.hpp"

#include <algorithm>
#include <deque>

#include <longarm/gpu.hpp>
#include "base/error.hpp"
#include "base/text.hpp"
#include "base/waiting.hpp"

namespace longarm::replica {
namespace {

/// How long a piece looks for a replica when it has none left.
constexpr Duration search_time = 5s;
/// A read of this size doesn't queue behind large ones.
constexpr std::size_t small_read = 64_KiB;
/// Reads on `local` end at once, so a long one lets the client's other work have a turn after this much.
constexpr std::size_t bytes_between_turns = 8_MiB;
/// A publisher resets the connection of a reader that still has a dropped version open, whichever version it is
/// reading. So a lost connection is worth several tries.
constexpr unsigned most_resets = 4;

}  // namespace

ReplicaReader::ReplicaReader(Contents contents)
    : client_(contents.origin.connection.client()), contents_(std::move(contents)) {
  origin_ = std::make_shared<ReplicaSource>(*contents_, contents_->origin, std::vector(regions().size(), true));
  sources_.push_back({origin_});
  const auto has_digest = [](const RegionInfo& region) { return !region.digest.empty(); };
  if (!contents_->service.empty() && std::ranges::any_of(regions(), has_digest))
    service_.emplace(client_, "@" + contents_->service);
}

ReplicaReader::ReplicaReader(const std::vector<std::vector<RemoteRegion>>& copies)
    : client_(copies.at(0).at(0).client()) {
  for (const std::vector<RemoteRegion>& of_one : copies) {
    regions_.push_back(of_one.at(0).info());
    Sources& sources = sources_.emplace_back();
    for (const RemoteRegion& copy : of_one) sources.push_back(std::make_shared<ReplicaSource>(copy));
  }
}

ReplicaReader::~ReplicaReader() {
  looking_ = {};
  for (auto& [server_id, operation] : joining_) cancel_in_a_hurry(operation);
}

bool ReplicaReader::is_spread(std::size_t region) const {
  return contents_ ? service_ && !regions()[region].digest.empty() : sources_[region].size() > 1;
}

void ReplicaReader::check_open() const {
  if (closed_) fail(Errc::cancelled, "the read was cancelled, because its replicas were closed");
}

Operation<void> ReplicaReader::read(std::vector<ReplicaExtent> extents, WaitOptions options) {
  const std::shared_ptr<ReplicaReader> alive = shared_from_this();
  if (closed_) fail(Errc::closed, "these replicas have been closed");
  for (const ReplicaExtent& extent : extents) {
    if (extent.region >= regions().size()) {
      fail(Errc::invalid_argument, "an extent is of region {}, but these replicas have regions 0 to {}", extent.region,
           regions().size() - 1);
    }
    check_extent(extent, regions()[extent.region]);
  }
  const Duration timeout = options.timeout.value_or(client_.options().timeout);
  const bool is_small = extents.size() == 1 && extents[0].bytes.size() <= small_read;
  PieceCutter cutter(std::move(extents));
  recruit(std::nullopt);
  if (is_small) {
    while (!cutter.empty()) co_await read_piece(cutter.cut(small_read), timeout);
    co_return;
  }

  std::deque<Operation<void>> pieces;
  const AtExit cancel_together([&] {
    for (Operation<void>& piece : pieces) cancel_in_a_hurry(piece, detail::default_grace);
  });
  {
    const auto place = line_.emplace(line_.end());
    const AtExit leave_line([&] {
      line_.erase(place);
      if (!line_.empty()) line_.front().notify_all();
    });
    for (std::size_t since_turn = 0; !cutter.empty();) {
      check_open();
      for (; !pieces.empty() && pieces.front().done(); pieces.pop_front()) co_await pieces.front();
      const bool spread = is_spread(cutter.region());
      const std::shared_ptr<ReplicaSource> source = choose_source(cutter.region());
      if (place != line_.begin() || (source ? !source->has_room(spread) : !pieces.empty())) {
        co_await place->wait(client_);
        since_turn = 0;
      } else if (since_turn >= bytes_between_turns) {
        co_await client_.async_sleep(0ms);
        since_turn = 0;
      } else {
        Piece piece = cutter.cut(spread ? piece_size : SIZE_MAX);
        since_turn += piece.size;
        pieces.push_back(read_piece(std::move(piece), timeout));
        recruit(std::nullopt);
      }
    }
  }
  for (Operation<void>& piece : pieces) co_await piece;
}

Operation<void> ReplicaReader::read_piece(Piece piece, Duration timeout) {
  const AtExit make_room([&] {
    if (!line_.empty()) line_.front().notify_all();
  });
  const bool spread = is_spread(piece.region);
  // A timeout may be the fault of a GPU's busy stream, and not of the server.
  const bool hurried =
      spread && std::ranges::none_of(piece.runs, [](const Extent& run) { return is_on_gpu(run.bytes); });
  std::optional<Error> failure;
  Duration searched{};
  for (unsigned resets = 0;;) {
    check_open();
    const TimePoint began = Clock::now();
    const auto time_taken = [&] {
      return std::min(std::chrono::ceil<Duration>(Clock::now() - began), replica_patience);
    };
    if (const std::shared_ptr<ReplicaSource> source = choose_source(piece.region)) {
      source->last_turn = ++turn_;
      const bool has_stand_in =
          service_ || std::ranges::count(sources_of(piece.region), false, &ReplicaSource::dismissed) > 1;
      const Duration patience =
          hurried && has_stand_in ? std::clamp(timeout / 3, Duration(1), replica_patience) : timeout;
      const Result<void> read = co_await source->read(piece, patience).as_result();
      if (read) co_return note_success(*source, piece.region);
      failure = read.error();
      if (failure->errc() == Errc::connection_lost && !contents_ && time_taken() < 1s && ++resets < most_resets)
        continue;
      if (!spread || failure->origin() == Origin::caller) throw Error(*failure);
      dismiss(*source, piece.region, *failure);
      if (searched > 0ms) searched += time_taken();
    } else if (!service_) {
      if (failure) throw Error(*failure);
      for (const auto& copy : sources_of(piece.region)) copy->dismissed = false;  // They failed an earlier read.
    } else if (searched < std::min(timeout, search_time)) {
      recruit(piece.region);
      co_await source_joined_.wait(client_, std::min<Duration>(timeout, 100ms));
      searched += std::min<Duration>(time_taken(), 100ms);
    } else {
      const RegionInfo& region = regions()[piece.region];
      fail(last_dismissal_ ? last_dismissal_->errc() : Errc::unreachable,
           "no server of @{} is left that has region {} with digest {}{}{}", contents_->service, quote(region.name),
           printable(region.digest), last_dismissal_ ? "; the last one: " : "",
           last_dismissal_ ? last_dismissal_->what() : "");
    }
  }
}

RemoteRegion ReplicaReader::open(std::size_t region, WaitOptions options) const {
  const Holding& origin = contents_->origin;
  if (origin.folder) return origin.folder->open(contents_->inner_name(region), options);
  // A handle of its own can be closed without harm to the reader. Once the name has moved, only the reader's is left.
  Result<RemoteRegion> again =
      origin.connection.async_open(regions()[region].name, {.timeout = options.timeout}).result();
  if (!again && again.error().errc() == Errc::not_found) return *origin.first;
  const RemoteRegion opened = again.value();
  return opened.info().id == contents_->id ? opened : *origin.first;
}

Operation<void> ReplicaReader::let_go_of(std::vector<std::size_t> finished) {
  for (const std::size_t region : finished) {
    for (const auto& source : sources_of(region)) source->let_go_of(region);
  }
  co_return;
}

Operation<void> ReplicaReader::close() {
  closed_ = true;
  looking_.cancel();
  for (auto& [server_id, operation] : joining_) operation.cancel(0ms);
  origin_->disconnect();
  for (const auto& source : sources_.front()) source->disconnect();
  for (Condition& waiting : line_) waiting.notify_all();
  source_joined_.notify_all();
  co_return;
}

}  // namespace longarm::replica
