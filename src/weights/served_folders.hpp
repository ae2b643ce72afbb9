#pragma once

#include <longarm/server.hpp>
#include <mutex>

#include "weights/snapshot.hpp"

namespace longarm::weights {

/// The folders of one publisher's name on one server. A folder is replaced whole, so ranks that share a server share
/// this too. Thread-safe.
class ServedFolders {
 public:
  explicit ServedFolders(Server& server) : server_(server) {}
  static std::shared_ptr<ServedFolders> of(Server& server, const std::string& name);

  void put(const std::string& folder, Rank rank, const SnapshotMemory& memory);
  /// Does nothing if the rank's files there are no longer in this memory.
  void remove(const std::string& folder, Rank rank, const SnapshotMemory& memory);
  /// Cuts readers off from what earlier publishers have left under `name@VERSION/` in the place of this rank.
  void revoke_leftovers(const std::string& name, Rank rank);

 private:
  void serve(const std::string& folder);

  Server& server_;
  std::mutex mutex_;
  std::map<std::string, std::map<Rank, SnapshotMemory>> folders_;
};

}  // namespace longarm::weights
