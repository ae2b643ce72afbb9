#include "files/download.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/waiting.hpp"

namespace longarm::files {
namespace {

constexpr std::size_t most_regions_in_piece = 128;

std::uint64_t pieces_for(const std::vector<Download::Range>& ranges) {
  std::uint64_t pieces = 1 + ranges.size() / most_regions_in_piece;
  std::uint64_t rest = 0;
  for (const Download::Range& range : ranges) {
    pieces += range.length / PiecePool::piece_size;
    rest += range.length % PiecePool::piece_size;
  }
  return pieces + rest / PiecePool::piece_size;
}

}  // namespace

Download::Download(replica::ReplicaReader& source, std::vector<Range> ranges, Events events)
    : source_(source),
      transport_(source.contents().origin.first->transport()),
      ranges_(std::move(ranges)),
      events_(std::move(events)),
      pool_(source.client(), transport_, pieces_for(ranges_)) {}

Download::~Download() {
  writer_.withdraw_all();
  for (Fetch& fetch : in_flight_) cancel_in_a_hurry(fetch.read, 1s);  // All before any is waited for.
}

// It waits for the writer only with nothing in flight, so an output that is blocked for long times nothing out.
void Download::run() {
  pass_skipped();
  while (next_region_ < ranges_.size() || !in_flight_.empty()) {
    if (may_start()) {
      start_piece();
    } else if (in_flight_.empty()) {
      // Fetching goes in bursts, since both ends spin for a while after each, on cores that the writer needs.
      wait_for_writes(being_written_.size() / 2);
    } else if (in_flight_.front().read.wait_for(100ms)) {
      finish_piece();
    } else {
      events_.progress(0);
    }
  }
  wait_for_writes(0);
}

std::size_t Download::most_in_flight() const {
  return transport_ == Transport::local
             ? 2
             : std::max<std::size_t>(4, source_.wanted_in_flight() / PiecePool::piece_size + 1);
}

/// Also takes in the writes that have ended, and throws what one threw.
void Download::wait_for_writes(std::size_t most_left) {
  for (; !being_written_.empty(); being_written_.pop_front()) {
    Write& oldest = being_written_.front();
    if (being_written_.size() <= most_left && oldest.done.wait_for(0s) != std::future_status::ready) return;
    oldest.done.get();
    pool_.give_back(oldest.memory);
  }
}

bool Download::may_start() {
  wait_for_writes(SIZE_MAX);
  const std::size_t most = most_in_flight();
  return next_region_ < ranges_.size() && !pool_.empty() && in_flight_.size() < most &&
         being_written_.size() < std::max<std::size_t>(most, 6);
}

void Download::pass_skipped() {
  while (next_region_ < ranges_.size() && ranges_[next_region_].skipped) ++next_region_;
}

void Download::start_piece() {
  const Bytes memory = pool_.take();
  std::vector<ReplicaExtent> extents;
  for (std::size_t used = 0;
       used < memory.size() && next_region_ < ranges_.size() && extents.size() < most_regions_in_piece;) {
    const Range& range = ranges_[next_region_];
    const std::size_t size = std::min<std::uint64_t>(range.length - started_of_region_, memory.size() - used);
    extents.push_back({next_region_, range.offset + started_of_region_, memory.subspan(used, size)});
    used += size;
    started_of_region_ += size;
    if (started_of_region_ < range.length) continue;
    started_of_region_ = 0;
    ++next_region_;
    pass_skipped();
  }
  Operation<void> read = source_.read(extents);
  in_flight_.push_back({memory, std::move(extents), std::move(read)});
}

void Download::finish_piece() {
  Fetch fetch = std::move(in_flight_.front());
  in_flight_.pop_front();
  fetch.read.wait();
  std::uint64_t bytes = 0;
  std::vector<std::size_t> finished;
  for (const ReplicaExtent& extent : fetch.extents) {
    check_digest(extent);
    bytes += extent.bytes.size();
    if (is_last(extent)) finished.push_back(extent.region);
  }
  if (!finished.empty()) source_.let_go_of(std::move(finished)).wait();
  auto write = std::make_shared<std::packaged_task<void()>>([this, extents = std::move(fetch.extents)] {
    if (std::exchange(write_failed_, true)) return;
    for (const ReplicaExtent& extent : extents) events_.write(extent.region, extent.bytes, is_last(extent));
    write_failed_ = false;
  });
  being_written_.push_back({fetch.memory, write->get_future()});
  writer_.run([write] { (*write)(); });
  events_.progress(bytes);
}

bool Download::is_last(const ReplicaExtent& extent) const {
  const Range& range = ranges_[extent.region];
  return extent.offset + extent.bytes.size() == range.offset + range.length;
}

void Download::check_digest(const ReplicaExtent& extent) {
  const RegionInfo& region = source_.regions()[extent.region];
  if (region.digest.empty() || ranges_[extent.region].length != region.size) return;
  digest_.add(extent.bytes);
  if (!is_last(extent)) return;
  const std::string found = std::exchange(digest_, Digest()).text();
  if (found == region.digest) return;
  fail(Errc::corrupt,
       "region {} arrived with digest {} instead of {}; a server has changed it since loading it, or it was damaged "
       "on the way; read it again, or have the server load it again",
       quote(region.name), found, printable(region.digest));
}

}  // namespace longarm::files
