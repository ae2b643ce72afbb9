#pragma once

#include <list>
#include <longarm/replicas.hpp>
#include <longarm/service.hpp>

#include "replica/source.hpp"

namespace longarm::replica {

/// Shares reads among the servers that have the same regions, piece by piece. It follows its client's rule on threads.
class ReplicaReader : public std::enable_shared_from_this<ReplicaReader> {
 public:
  /// Reads from the server that settled the contents, and from others of its service as they turn up.
  explicit ReplicaReader(Contents contents);
  /// Reads each region from any of its copies, which are open. There is at least one of each.
  explicit ReplicaReader(const std::vector<std::vector<RemoteRegion>>& copies);
  ReplicaReader(const ReplicaReader&) = delete;
  ReplicaReader& operator=(const ReplicaReader&) = delete;
  ~ReplicaReader();

  [[nodiscard]] const Client& client() const { return client_; }
  /// Only if it was made from them.
  [[nodiscard]] const Contents& contents() const { return *contents_; }
  [[nodiscard]] const std::vector<RegionInfo>& regions() const { return contents_ ? contents_->regions : regions_; }
  /// Whether more than one server may send the region.
  [[nodiscard]] bool is_spread(std::size_t region) const;
  /// How many bytes of reads it takes to keep the servers' links full. Thread-safe.
  [[nodiscard]] std::size_t wanted_in_flight() const { return wanted_in_flight_; }

  Operation<void> read(std::vector<ReplicaExtent> extents, WaitOptions options = {});
  /// As `Replicas::open`.
  [[nodiscard]] RemoteRegion open(std::size_t region, WaitOptions options = {}) const;
  /// For regions that won't be read again. An open file of a bucket costs its server a descriptor.
  Operation<void> let_go_of(std::vector<std::size_t> finished);
  Operation<void> close();

 private:
  using Sources = std::vector<std::shared_ptr<ReplicaSource>>;

  Operation<void> read_piece(Piece piece, Duration timeout);
  void check_open() const;

  // The choice of servers, in replica_choice.cpp.

  Sources& sources_of(std::size_t region) { return sources_[contents_ ? 0 : region]; }
  /// The least loaded of those that have the region. Null if none has.
  std::shared_ptr<ReplicaSource> choose_source(std::size_t region);
  void note_success(ReplicaSource& source, std::size_t region);
  void dismiss(ReplicaSource& source, std::size_t region, const Error& error);
  /// Looks for more replicas, now and then. For a region that has none left it hurries, and forgives those that failed.
  void recruit(std::optional<std::size_t> stranded_region);
  Operation<void> look_for_replicas(std::optional<std::size_t> stranded_region);
  Operation<void> join(ServiceInfo server);
  void shun(std::uint64_t server_id, const Error& error);

  const Client client_;
  const std::optional<Contents> contents_;
  std::vector<RegionInfo> regions_;
  std::optional<Service> service_;  // If any region can come from its other servers.
  std::shared_ptr<ReplicaSource> origin_;
  std::vector<Sources> sources_;  // For contents one list, and else one for each region.
  std::size_t turn_ = 0;
  std::atomic<std::size_t> wanted_in_flight_ = 3 * piece_size;
  bool closed_ = false;

  std::list<Condition> line_;  // The reads that have pieces left to start. Only the first may.
  Condition source_joined_;
  TimePoint looked_up_;
  std::map<std::uint64_t, TimePoint> shunned_until_;  // By server ID.
  std::optional<Error> last_dismissal_;
  std::map<std::uint64_t, Operation<void>> joining_;
  Operation<void> looking_;
};

}  // namespace longarm::replica
