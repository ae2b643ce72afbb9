#pragma once

#include <deque>
#include <list>
#include <map>
#include <set>

#include "base/service_watch.hpp"
#include "replica/contents.hpp"
#include "replica/source.hpp"

namespace longarm::replica {

/// One read of `Replicas`. It ends once it has no piece left to give out, or has failed, and no source has one of its.
struct ReadJob {
  std::optional<Promise<void>> promise;  ///< Unset once it has ended.
  PieceCutter cutter;
  Duration timeout{};
  std::deque<Piece> unassigned{};  ///< Cut, but with no source. They go before the cutter's.
  std::size_t assigned = 0;
  bool queued = false;
  TimePoint stranded_since = never;  ///< When no source had its next piece, if none of its pieces has arrived since.
  std::optional<Error> failure{};
};

/// What stands behind `Replicas`: the servers in use, among which reads are shared out piece by piece. Thread-safe.
class ReplicaReader final : public StateMachine {
 public:
  static std::shared_ptr<ReplicaReader> make(const Client& client, Contents contents);
  ReplicaReader(Client client, Contents contents);

  [[nodiscard]] const Client& client() const { return client_; }
  [[nodiscard]] const Contents& contents() const { return contents_; }

  Operation<void> read(std::vector<ReplicaExtent> extents, const WaitOptions& options);
  void close();

 private:
  using Job = std::shared_ptr<ReadJob>;
  enum class Handout { complete, no_room, stranded };

  void submit(const Job& job, bool small);
  /// Returns when nothing touches the job's memory.
  void abandon(const Job& job);

  void advance() override;
  void collect();
  void settle(Source& source, Assignment assignment);
  void enqueue(const Job& job, bool in_front);
  void hand_out_all();
  Handout hand_out(const Job& job, bool beyond_windows);
  void fail_job(const Job& job, const Error& error);
  void end_if_over(const Job& job);
  [[nodiscard]] Error none_left(std::size_t region) const;

  Source& origin() { return sources_.front(); }
  /// The least loaded of those that have the region. Null if none has.
  Source* choose_source(std::size_t region);
  void dismiss(Source& source, const Error& error);
  void rest_if_slow(Source& source);
  /// Connects to more replicas as they turn up. For a stranded read it hurries, and forgives those that failed.
  void recruit();

  const Client client_;
  const Contents contents_;
  bool spreads_ = false;                        // Whether any region can come from other servers.
  std::list<Source> sources_;                   // The first is the origin, which stays even when it is dismissed.
  std::set<Job> jobs_;                          // All that haven't ended.
  std::deque<Job> queue_;                       // Those with pieces to give out, the oldest first.
  std::optional<std::size_t> stranded_region_;  // One that a read needs and no source has.
  std::size_t turn_ = 0;

  ServiceWatch service_;
  TimePoint looked_up_;
  WakeTimer search_timer_;
  std::map<std::uint64_t, TimePoint> shunned_until_;  // By server ID.
  std::optional<Error> last_dismissal_;
  bool closed_ = false;
};

}  // namespace longarm::replica
