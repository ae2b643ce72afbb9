#pragma once

#include <list>
#include <map>

#include "replica/contents.hpp"
#include "replica/service_watch.hpp"
#include "replica/source.hpp"

namespace longarm::detail {

/// What stands behind `Replicas`: the servers in use, among which each read is shared out piece by piece.
class ReplicaReader {
 public:
  ReplicaReader(const Client& client, std::string_view location, const OpenOptions& options);

  [[nodiscard]] const Contents& contents() const { return contents_; }

  /// Returns how many bytes at the start of `into` it filled: all, unless `watcher` ended it early.
  std::size_t read(const RegionInfo& region, std::uint64_t offset, Bytes into, const WaitOptions& options,
                   const Watcher& watcher = {});

 private:
  class Read;

  /// Connects to more replicas as they turn up. With none left, it hurries, and forgives those that failed.
  void recruit();

  Client client_;
  Contents contents_;
  std::list<Source> sole_source_;  // For what can't be spread.
  std::list<Source> replicas_;
  ServiceWatch service_;
  TimePoint looked_up_;
  std::map<std::uint64_t, TimePoint> shunned_until_;  // By server ID.
  bool reading_ = false;
};

}  // namespace longarm::detail
