#include "replica/source.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/invariant.hpp"
#include "base/text.hpp"

namespace longarm::replica {
namespace {

/// Also the most regions that are being opened at once.
constexpr std::size_t most_pieces = 256;
/// Beyond this many open regions, those that no piece needs are closed.
constexpr std::size_t most_open = 2 * most_pieces;

}  // namespace

Source::Source(const Contents& contents, Waker waker)
    : contents_(contents),
      server_id_(contents.origin.connection.info().server_id),
      waker_(std::move(waker)),
      holding_(contents.origin),
      has_(contents.regions.size(), true) {}

Source::Source(const Contents& contents, std::uint64_t server_id, Operation<Connection> connecting, Waker waker)
    : contents_(contents), server_id_(server_id), waker_(std::move(waker)) {
  connecting_.start(std::move(connecting), waker_);
}

bool Source::has_room(bool spread) const {
  return active_.size() < most_pieces && (!spread || in_flight_ < window_.size());
}

std::optional<Connection> Source::connection() const {
  return holding_ ? std::optional(holding_->connection) : std::nullopt;
}

void Source::advance() {
  if (!joined()) return join();
  for (auto next = active_.begin(); next != active_.end();) {
    const auto assignment = next++;
    if (!assignment->read) {
      start_if_open(assignment);
    } else if (assignment->read->done()) {
      take_outcome(assignment);
    }
  }
  close_unused();
}

void Source::join() {
  if (connecting_.ended()) {
    const Connection& connection = holding_.emplace(Holding{connecting_.take()}).connection;
    const OpenOptions options{.timeout = replica_patience};
    if (contents_.origin.folder) {
      opening_folder_.start(connection.async_open_folder(contents_.name + "/", options), waker_);
    } else {
      opening_region_.start(connection.async_open(contents_.name, options), waker_);
    }
  }
  std::vector<bool> has;
  if (opening_region_.ended()) {
    has = {same_contents(holding_->first.emplace(opening_region_.take()).info(), contents_.regions[0])};
  } else if (opening_folder_.ended()) {
    const std::vector<RegionInfo>& theirs = holding_->folder.emplace(opening_folder_.take()).regions();
    for (std::size_t index = 0; index < contents_.regions.size(); ++index) {
      const RegionInfo* found = find_region(theirs, contents_.inner_name(index));
      has.push_back(found != nullptr && same_contents(*found, contents_.regions[index]));
    }
  } else {
    return;
  }
  if (std::find(has.begin(), has.end(), true) == has.end()) fail_other_contents(contents_.name);
  has_ = std::move(has);
}

void Source::assign(Assignment assignment) {
  const std::size_t index = assignment.piece.region;
  LONGARM_INVARIANT(has(index));
  ++opened_[index].users;
  if (contents_.is_spread(index)) in_flight_ += assignment.piece.size;
  start_if_open(active_.insert(active_.end(), std::move(assignment)));
}

void Source::start_if_open(Assignments::iterator assignment) try {
  const RemoteRegion* region = open(assignment->piece.region, assignment->timeout);
  if (region == nullptr) return;
  assignment->started = Clock::now();
  assignment->read.emplace(assignment->piece.read_from(*region, assignment->timeout)).on_ready(waker_);
} catch (const Error& error) {
  end(assignment, error);
}

const RemoteRegion* Source::open(std::size_t index, Duration timeout) {
  if (index == 0 && holding_->first) return &*holding_->first;
  OpenedRegion& opened = opened_.at(index);
  const RegionInfo& wanted = contents_.regions[index];
  if (!opened.region && !opened.opening.started()) {
    opened.opening.start(holding_->folder ? holding_->folder->async_open(contents_.inner_name(index), {timeout})
                                          : holding_->connection.async_open(wanted.name, {.timeout = timeout}),
                         waker_);
  }
  if (opened.opening.ended()) {
    RemoteRegion region = opened.opening.take();
    if (!same_contents(region.info(), wanted)) fail_other_contents(wanted.name);
    opened.region = std::move(region);
  }
  return opened.region ? &*opened.region : nullptr;
}

void Source::fail_other_contents(std::string_view name) const {
  fail(Errc::stale, "{} on {} has other contents than those being read; start again to read the new ones", quote(name),
       holding_->connection.info().peer);
}

void Source::take_outcome(Assignments::iterator assignment) {
  try {
    outcome_of(*std::exchange(assignment->read, std::nullopt));
  } catch (const Error& error) {
    return end(assignment, error);
  }
  if (contents_.is_spread(assignment->piece.region)) note_arrival(*assignment);
  end(assignment, std::nullopt);
}

void Source::note_arrival(const Assignment& assignment) {
  const TimePoint now = Clock::now();
  window_.note(assignment.piece.size, assignment.started, now);
  if (assignment.piece.size > piece_size / 2) {
    if (timed_ == 32) {
      busy_ /= 2;
      timed_ /= 2;
    }
    busy_ += now - std::max(assignment.started, last_arrival_);
    ++timed_;
  }
  last_arrival_ = now;
}

void Source::end(Assignments::iterator assignment, std::optional<Error> error) {
  LONGARM_INVARIANT(!assignment->read);
  --opened_.at(assignment->piece.region).users;
  if (contents_.is_spread(assignment->piece.region)) in_flight_ -= assignment->piece.size;
  assignment->error = std::move(error);
  ended_.splice(ended_.end(), active_, assignment);
}

void Source::withdraw(const Filter& wanted, std::vector<Operation<void>>* reads) {
  for (auto next = active_.begin(); next != active_.end();) {
    const auto assignment = next++;
    if (!wanted(*assignment)) continue;
    assignment->withdrawn = true;
    if (assignment->read) assignment->read->cancel();
    if (assignment->read && reads != nullptr) reads->push_back(*std::exchange(assignment->read, std::nullopt));
    if (!assignment->read) end(assignment, Error(Errc::cancelled, "the piece was withdrawn"));
  }
}

void Source::close_unused() {
  if (opened_.size() > most_open) std::erase_if(opened_, [](const auto& opened) { return opened.second.users == 0; });
}

}  // namespace longarm::replica
