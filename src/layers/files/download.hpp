#pragma once

#include <deque>
#include <functional>
#include <longarm/replicas.hpp>

#include <future>
#include "base/digest.hpp"
#include "base/thread_pool.hpp"
#include "files/piece_pool.hpp"
#include "replica/replica_reader.hpp"

namespace longarm::files {

/// Streams regions in order: a window of pieces is in flight, and those that have arrived are checked and written.
/// A piece holds a part of one region, or many small ones.
class Download {
 public:
  /// The part of one region that is wanted. If that is all of it, its digest is checked.
  struct Range {
    std::uint64_t offset = 0;
    std::uint64_t length = 0;
    bool skipped = false;  ///< Nothing of it is wanted, not even an event.
  };
  struct Events {
    /// On another thread, in order, and at least once for each region. `last` says that the region is complete.
    std::function<void(std::size_t region, ConstBytes bytes, bool last)> write;
    /// Called often, with the bytes that have arrived since. What it throws ends the download.
    std::function<void(std::uint64_t bytes)> progress;
  };

  /// There is a range for each of the source's regions.
  Download(replica::ReplicaReader& source, std::vector<Range> ranges, Events events);
  Download(const Download&) = delete;
  Download& operator=(const Download&) = delete;
  ~Download();

  /// Returns once all is written. A region that fails its digest throws `corrupt`, and its last piece isn't written.
  void run();

 private:
  struct Fetch {
    Bytes memory;
    std::vector<ReplicaExtent> extents;
    Operation<void> read;
  };
  struct Write {
    Bytes memory;
    std::future<void> done;
  };

  [[nodiscard]] std::size_t most_in_flight() const;
  bool may_start();
  void wait_for_writes(std::size_t most_left);
  void pass_skipped();
  void start_piece();
  void finish_piece();
  [[nodiscard]] bool is_last(const ReplicaExtent& extent) const;
  void check_digest(const ReplicaExtent& extent);

  replica::ReplicaReader& source_;
  const Transport transport_;
  std::vector<Range> ranges_;
  Events events_;
  std::size_t next_region_ = 0;
  std::uint64_t started_of_region_ = 0;
  Digest digest_;   // Of what has arrived of the region that is arriving.
  PiecePool pool_;  // Before all that uses its memory.
  std::deque<Fetch> in_flight_;
  std::deque<Write> being_written_;
  bool write_failed_ = false;  // The writer's own.
  ThreadPool writer_{"longarm-write", 1, ThreadPool::Ending::finish};
};

}  // namespace longarm::files
