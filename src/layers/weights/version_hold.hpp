#pragma once
// Lets readers that are too slow for a publisher's `keep` hold one version until they have read it.
//
// Rank 0 decides which version that is, and the other ranks follow. So a publisher needs one more copy at most, however
// many readers are slow.

#include <longarm/connection.hpp>
#include <longarm/server.hpp>
#include <map>
#include <mutex>

#include "base/clock.hpp"
#include "weights/rank_file.hpp"

namespace longarm::weights {

/// The args of a rank's method. Its result is the version that is held (`u64`), or 0.
struct HoldRequest {
  std::uint64_t holder = 0;   ///< Random.
  std::uint64_t version = 0;  ///< 0 lets go.
  std::uint64_t least = 0;    ///< An older version that others hold will do, from this one on.
};

/// One rank's side. Thread-safe.
class VersionHold {
 public:
  /// A holder that hasn't asked again for this long has let go.
  static constexpr std::chrono::seconds lease{15};

  explicit VersionHold(Rank rank) : decides_(rank.index == 0) {}

  /// Answers for this hold from now on, in place of any earlier publisher's.
  static void serve(Server& server, const std::string& name, Rank rank, const std::shared_ptr<VersionHold>& hold);

  std::uint64_t answer(const HoldRequest& request, TimePoint now);
  /// The publisher is done with this version and all before it. Returns whether it must keep it all the same.
  bool retire(std::uint64_t version, TimePoint now);

 private:
  void drop_expired(TimePoint now);

  const bool decides_;
  std::mutex mutex_;
  std::uint64_t retired_ = 0;
  std::uint64_t held_ = 0;
  bool is_closed_ = false;  // Someone waits for a newer version, so nobody joins.
  std::map<std::uint64_t, TimePoint> holders_;
};

/// A reader's side. It lets go when it is destroyed, and only one thread uses it.
class HeldVersion {
 public:
  /// `servers` has one for each rank.
  HeldVersion(std::string name, std::vector<Connection> servers);
  HeldVersion(const HeldVersion&) = delete;
  HeldVersion& operator=(const HeldVersion&) = delete;
  ~HeldVersion();

  [[nodiscard]] Client client() const { return servers_.front().client(); }

  /// Gives the version that all ranks now hold, or 0 if there is none to be had.
  Operation<std::uint64_t> acquire(std::uint64_t newest, std::uint64_t least);

 private:
  Operation<std::uint64_t> ask(std::size_t rank, HoldRequest request);
  Operation<void> keep_renewing(std::uint64_t version);

  std::string name_;
  std::vector<Connection> servers_;
  std::uint64_t holder_;
  Operation<void> renewing_;
};

}  // namespace longarm::weights
