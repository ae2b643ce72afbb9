#pragma once

#include <set>

#include "base/socket_address.hpp"
#include "weights/loader.hpp"
#include "weights/server_watch.hpp"

namespace longarm::weights {

/// Finds complete versions among what the servers at an address offer. It stands behind `WeightsFollower`.
///
/// A version is put together only from files with the same run, world size and number, each of which says so itself.
class VersionWatch : public std::enable_shared_from_this<VersionWatch> {
 public:
  VersionWatch(const Client& client, std::string_view location, std::optional<Duration> timeout);

  [[nodiscard]] const Client& client() const { return service_.client(); }

  /// The newest complete version, if it is newer than the last one, or is that one and its last load failed. Unless
  /// `wait` is set, a rank that has published nothing is `not_found`.
  Operation<std::shared_ptr<Loader>> next(bool wait);
  /// Another version of the same run, from the same servers. Throws `stale` unless they all keep it.
  Operation<std::shared_ptr<Loader>> open_kept(const Loader& sibling, std::uint64_t number);
  /// Has `next` give its last version again, unless there is a newer one.
  void offer_again() const {
    if (last_record_) last_record_->load_failed = true;
  }
  /// Closes the files that it has open, since a publisher resets the connection of whoever has a dropped one.
  void close_files() {
    for (auto& [id, server] : servers_) server.forget();
  }
  [[nodiscard]] const std::string& name() const { return name_; }

 private:
  struct Holding {
    ServerWatch* server;
    const OpenRankFile* offer;
  };
  /// The offers of one start of a trainer.
  struct Run {
    std::string name;
    unsigned world_size = 0;
    std::uint64_t started = 0;
    std::map<unsigned, std::vector<Holding>> ranks;

    [[nodiscard]] bool has_all_ranks() const { return ranks.size() == world_size; }
    /// The highest number that a rank has, of those that it offers.
    [[nodiscard]] static std::uint64_t newest_of(const std::vector<Holding>& rank);
  };
  /// For each rank, the offers of its file.
  using Version = std::vector<std::vector<const OpenRankFile*>>;

  /// Has each listed server followed, until it is cancelled.
  Operation<void> follow_servers();
  /// Whether each server has answered, or been silent for `patience`.
  [[nodiscard]] bool has_heard_all(Duration patience) const;
  /// The latest to start comes first.
  [[nodiscard]] std::vector<Run> runs();
  [[nodiscard]] bool may_follow(const Run& run, const std::vector<Run>& all) const;
  [[nodiscard]] std::optional<Version> find_version(const std::vector<Run>& all) const;
  std::shared_ptr<Loader> take(const Version& version);
  [[nodiscard]] std::shared_ptr<Loader> make_loader(const Version& version) const;

  void throw_if_hopeless() const;
  [[nodiscard]] std::string describe(const std::vector<Run>& all) const;

  const Location location_;
  const Service service_;
  const std::string name_;
  const Duration timeout_;
  Condition changed_;
  bool is_in_next_ = false;

  std::map<std::uint64_t, ServerWatch> servers_;  // By ID.
  bool has_listed_ = false;
  std::optional<Error> listing_error_;

  std::optional<Stamp> last_;
  bool offers_last_again_ = false;
  std::set<std::string> superseded_runs_;
  std::shared_ptr<VersionRecord> last_record_;
};

}  // namespace longarm::weights
