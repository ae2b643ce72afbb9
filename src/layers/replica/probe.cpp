#include "replica/probe.hpp"

#include "base/invariant.hpp"

namespace longarm::replica {

Probe::Probe(const Query& query, std::uint64_t server_id, Operation<Connection> connecting, TimePoint deadline,
             Waker waker)
    : query_(query), server_id_(server_id), deadline_(deadline), waker_(std::move(waker)) {
  connecting_.start(std::move(connecting), waker_);
}

void Probe::advance() try {
  if (connecting_.ended()) {
    server_id_ = holding_.emplace(Holding{connecting_.take()}).connection.info().server_id;
    ask();
  }
  if (region_.ended()) take_region();
  if (folder_.ended()) take_folder();
  if (first_of_folder_.ended()) take_first();
} catch (const Error& error) {
  region_.give_up();
  folder_.give_up();
  state_ = State::failed;
  error_ = error;
}

Contents Probe::contents() const {
  LONGARM_INVARIANT(state_ == State::found);
  const std::optional<Folder>& folder = holding_->folder;
  if (!folder) return {query_.service, query_.name, holding_->first->info().id, {holding_->first->info()}, *holding_};
  std::vector<RegionInfo> regions = folder->regions();
  const std::string prefix = query_.name.empty() ? "" : query_.name + "/";
  for (RegionInfo& region : regions) region.name.insert(0, prefix);
  return {query_.service, query_.name, folder->id(), std::move(regions), *holding_};
}

Duration Probe::time_left() const {
  return std::max<Duration>(std::chrono::ceil<Duration>(deadline_ - Clock::now()), 1s);
}

void Probe::ask() {
  if (query_.folder_only) return ask_for_folder();
  region_.start(holding_->connection.async_open(query_.name, {.timeout = time_left()}), waker_);
}

void Probe::ask_for_folder() {
  folder_.start(holding_->connection.async_open_folder(query_.name + "/", {.timeout = time_left()}), waker_);
}

// The search ends these waits at its own deadline.
void Probe::wait_for_change(State state, bool of_folder_too) {
  state_ = state;
  if (!query_.waits) return;
  const OpenOptions options{.wait = true, .timeout = Duration::max(), .after = query_.after};
  if (!query_.folder_only) region_.start(holding_->connection.async_open(query_.name, options), waker_);
  if (of_folder_too) folder_.start(holding_->connection.async_open_folder(query_.name + "/", options), waker_);
}

void Probe::take_region() {
  try {
    RemoteRegion region = region_.take();
    if (region.info().id == query_.after) return wait_for_change(State::unchanged, false);
    folder_.give_up();
    holding_->first = std::move(region);
    state_ = State::found;
  } catch (const Error& error) {
    if (error.errc() != Errc::not_found) throw;
    error_ = error;
    ask_for_folder();
  }
}

void Probe::take_folder() {
  try {
    const Folder folder = folder_.take();
    if (folder.id() == query_.after) return wait_for_change(State::unchanged, true);
    region_.give_up();
    state_ = State::pending;
    holding_->folder = folder;
    first_of_folder_.start(folder.async_open(folder.regions().front().name, {.timeout = time_left()}), waker_);
  } catch (const Error& error) {
    // A region's name can be too long for a folder's.
    if (error.errc() != Errc::not_found && !(error.errc() == Errc::invalid_argument && error_)) throw;
    if (!error_) error_ = error;
    wait_for_change(State::absent, error.errc() == Errc::not_found);
  }
}

void Probe::take_first() {
  try {
    holding_->first = first_of_folder_.take();
    state_ = State::found;
  } catch (const Error& error) {
    // The version was revoked, or replaced on a server that can't hold folders. The next one will do.
    if ((error.errc() != Errc::stale && error.errc() != Errc::not_found) || retries_left_-- == 0) throw;
    holding_->folder.reset();
    ask();
  }
}

}  // namespace longarm::replica
