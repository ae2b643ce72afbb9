// The life of a read: its pieces are handed out, come back or arrive, and it ends.

#include "replica/replica_reader.hpp"

#include <algorithm>
#include <limits>
#include <longarm/gpu.hpp>

#include "base/error.hpp"
#include "base/invariant.hpp"
#include "base/text.hpp"

namespace longarm::replica {
namespace {

/// How long a read looks for a replica when it has none left.
constexpr Duration search_time = 5s;
/// A read of this size doesn't queue behind large ones.
constexpr std::size_t small_read = 64_KiB;

Source::Filter pieces_of(const std::shared_ptr<ReadJob>& job) {
  return [&job](const Assignment& assignment) { return assignment.job == job; };
}

}  // namespace

std::shared_ptr<ReplicaReader> ReplicaReader::make(const Client& client, Contents contents) {
  auto reader = std::make_shared<ReplicaReader>(client, std::move(contents));
  reader->sources_.emplace_back(reader->contents_, reader->waker());
  return reader;
}

ReplicaReader::ReplicaReader(Client client, Contents contents)
    : client_(std::move(client)), contents_(std::move(contents)), service_(client_, contents_.service) {
  for (std::size_t region = 0; region < contents_.regions.size(); ++region) spreads_ |= contents_.is_spread(region);
}

Operation<void> ReplicaReader::read(std::vector<ReplicaExtent> extents, const WaitOptions& options) {
  const bool small = extents.size() == 1 && extents[0].bytes.size() <= small_read;
  try {
    for (const ReplicaExtent& extent : extents) {
      if (extent.region >= contents_.regions.size()) {
        fail(Errc::invalid_argument, "an extent is of region {}, but these replicas have regions 0 to {}",
             extent.region, contents_.regions.size() - 1);
      }
      check_extent(extent, contents_.regions[extent.region]);
    }
  } catch (const Error& error) {
    return failed_operation<void>(client_, error);
  }
  const Promise<void> promise(client_, {.timeout = Duration::max()});  // Each piece has a deadline of its own.
  const Job job = std::make_shared<ReadJob>(
      ReadJob{promise, PieceCutter(std::move(extents)), options.timeout.value_or(client_.options().timeout)});
  Operation<void> operation = promise.operation([this, alive = shared_from_this(), job] { abandon(job); });
  submit(job, small);
  return operation;
}

void ReplicaReader::submit(const Job& job, bool small) {
  const std::lock_guard lock(mutex_);
  if (!job->promise) return;  // Another thread has closed the client.
  jobs_.insert(job);
  if (closed_) return fail_job(job, Error(Errc::closed, "these replicas have been closed"));
  if (!small || hand_out(job, true) != Handout::complete) enqueue(job, false);
  end_if_over(job);
  advance();
}

void ReplicaReader::abandon(const Job& job) {
  std::vector<Operation<void>> reads;
  {
    const std::lock_guard lock(mutex_);
    job->failure = Error(Errc::cancelled, "the read was cancelled");
    job->promise.reset();
    jobs_.erase(job);
    for (Source& source : sources_) source.withdraw(pieces_of(job), &reads);
  }
  reads.clear();
  wake();
}

void ReplicaReader::close() {
  std::vector<Connection> connections;
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    service_.stop();
    const Error closing(Errc::cancelled, "the read was cancelled, because its replicas were closed");
    for (const Job& job : std::set(jobs_)) fail_job(job, closing);
    for (Source& source : sources_) {
      source.dismissed = true;
      if (const auto connection = source.connection()) connections.push_back(*connection);
    }
  }
  for (const Connection& connection : connections) connection.close();
  wake();
}

void ReplicaReader::advance() {
  // A piece that fails as it is assigned has no operation to wake the reader.
  do {
    collect();
    hand_out_all();
  } while (std::any_of(sources_.begin(), sources_.end(), std::mem_fn(&Source::has_ended)));
  if (!contents_.service.empty() && !closed_) recruit();
}

void ReplicaReader::collect() {
  for (Source& source : sources_) {
    try {
      source.advance();
    } catch (const Error& error) {
      dismiss(source, error);
    }
    if (!source.has_ended()) continue;
    for (Assignment& assignment : source.take_ended()) settle(source, std::move(assignment));
    rest_if_slow(source);
  }
  sources_.remove_if([&](const Source& source) { return source.dismissed && source.idle() && &source != &origin(); });
}

void ReplicaReader::settle(Source& source, Assignment assignment) {
  const Job& job = assignment.job;
  LONGARM_INVARIANT(job->assigned > 0);
  --job->assigned;
  if (!assignment.error) {
    job->stranded_since = never;
  } else if (!assignment.withdrawn &&
             (!contents_.is_spread(assignment.piece.region) || assignment.error->origin() == Origin::caller)) {
    fail_job(job, *assignment.error);
  } else {
    if (!assignment.withdrawn) dismiss(source, *assignment.error);
    job->unassigned.push_back(std::move(assignment.piece));
    enqueue(job, true);
  }
  end_if_over(job);
}

void ReplicaReader::enqueue(const Job& job, bool in_front) {
  if (!std::exchange(job->queued, true)) queue_.insert(in_front ? queue_.begin() : queue_.end(), job);
}

void ReplicaReader::hand_out_all() {
  stranded_region_.reset();
  for (auto next = queue_.begin(); next != queue_.end();) {
    const Job job = *next;
    const Handout handout = job->failure ? Handout::complete : hand_out(job, false);
    if (handout == Handout::no_room) return;
    if (handout == Handout::stranded) {
      stranded_region_ = job->unassigned.front().region;
      job->stranded_since = std::min(job->stranded_since, Clock::now());
      if (Clock::now() < deadline_after(job->stranded_since, std::min(job->timeout, search_time))) {
        ++next;
        continue;
      }
      fail_job(job, none_left(*stranded_region_));
    }
    job->queued = false;
    next = queue_.erase(next);
  }
}

ReplicaReader::Handout ReplicaReader::hand_out(const Job& job, bool beyond_windows) {
  while (!job->unassigned.empty() || !job->cutter.empty()) {
    if (job->unassigned.empty()) {
      const bool shared_out = contents_.is_spread(job->cutter.region());
      job->unassigned.push_back(job->cutter.cut(shared_out ? piece_size : std::numeric_limits<std::size_t>::max()));
    }
    const std::size_t region = job->unassigned.front().region;
    const bool spread = contents_.is_spread(region);
    Source* source = spread ? choose_source(region) : &origin();
    if (source == nullptr) return Handout::stranded;
    if (!source->has_room(spread && !beyond_windows)) return Handout::no_room;
    // A timeout may be the fault of a GPU's busy stream, and not of the server.
    const bool hurried = spread && std::ranges::none_of(job->unassigned.front().runs,
                                                        [](const Extent& run) { return is_on_gpu(run.bytes); });
    const Duration timeout = hurried ? std::clamp(job->timeout / 3, Duration(1), replica_patience) : job->timeout;
    ++job->assigned;
    source->last_turn = ++turn_;
    source->assign({job, std::move(job->unassigned.front()), timeout});
    job->unassigned.pop_front();
  }
  return Handout::complete;
}

void ReplicaReader::fail_job(const Job& job, const Error& error) {
  if (job->failure) return;
  job->failure = error;
  for (Source& source : sources_) source.withdraw(pieces_of(job));
  end_if_over(job);
}

void ReplicaReader::end_if_over(const Job& job) {
  if (!job->promise || job->assigned > 0) return;
  if (!job->failure && (!job->unassigned.empty() || !job->cutter.empty())) return;
  job->failure ? job->promise->set_error(*job->failure) : job->promise->set_value();
  job->promise.reset();
  jobs_.erase(job);
}

Error ReplicaReader::none_left(std::size_t index) const {
  const RegionInfo& region = contents_.regions[index];
  return make_error(last_dismissal_ ? last_dismissal_->errc() : Errc::unreachable,
                    "no server of @{} is left that has region {} with digest {}{}{}", contents_.service,
                    quote(region.name), printable(region.digest), last_dismissal_ ? "; the last one: " : "",
                    last_dismissal_ ? last_dismissal_->what() : "");
}

}  // namespace longarm::replica
