#pragma once

#include <longarm/server.hpp>

#include "files/loaded_sources.hpp"
#include "files/mapped_digests.hpp"
#include "files/saved_regions.hpp"

namespace longarm::files {

/// Keeps a server's names on the regions of its sources.
class SourcePublisher {
 public:
  SourcePublisher(Server& server, SavedRegions& saved) : server_(server), saved_(saved) {}

  [[nodiscard]] const LoadedSources& sources() const { return sources_; }

  /// Serves these instead, or throws and changes nothing. Returns how many names changed. Clients are cut off from the
  /// regions of a source that has gone, and from those that they may no longer write.
  std::size_t move_to(LoadedSources next);
  /// Moves over the names of one source that have changed, or throws and changes nothing. Returns how many.
  std::size_t refresh(const std::string& source);

  /// Hashes a few more megabytes of the mapped files, and publishes a source again once all of its files have digests.
  /// False when there is nothing left to do.
  bool work_on_digests();

 private:
  /// Gives the server what `now` has for a source, where it had `before`.
  void move_names(const std::string& source, const LoadedSources::Regions& before, const LoadedSources& now);
  void publish_all_under(const std::string& folder, const LoadedSources& now);
  void cut_off_from(const std::string& source, const LoadedSources::Regions& before);

  Server& server_;
  SavedRegions& saved_;
  LoadedSources sources_;
  std::optional<MappedDigests> digests_;  // Empty when the sources have changed.
};

}  // namespace longarm::files
