#pragma once

#include <functional>
#include <longarm/client.hpp>
#include <longarm/region.hpp>
#include <map>

namespace longarm {

namespace detail {
class ReplicaReader;
}

/// A region, or a folder of them, read from all the servers of a service that have the same contents.
///
/// The contents are settled when it is made, by the first server that answers, and others are never mixed in.
/// A region with no digest is read from that server alone. It belongs to its client's thread; copies share it.
class LONGARM_API Replicas {
 public:
  /// `location` is `ADDRESS/NAME`: the region NAME or, if there is none or NAME ends in a slash, all the regions
  /// under `NAME/`. An address other than `@service` stands for one server. Throws `not_found`.
  Replicas(const Client& client, std::string_view location, OpenOptions options = {});

  /// At least one, under their full names, sorted.
  [[nodiscard]] const std::vector<RegionInfo>& regions() const;
  /// As those of `RemoteRegion`, for the first region on the server that settled the contents.
  [[nodiscard]] Transport transport() const;
  [[nodiscard]] std::string fallback_reason() const;

  /// As `RemoteRegion::read`, for one of `regions()`. It fails only when no server with these contents is left.
  void read(const RegionInfo& region, std::uint64_t offset, Bytes into, WaitOptions options = {}) const;

 private:
  std::shared_ptr<detail::ReplicaReader> reader_;
};

struct CopyOptions {
  /// Where to serve what has arrived so far to others who copy the same contents, with the client's token.
  /// As in `ServerOptions`, but each port is replaced by a free one. Empty means nowhere.
  std::vector<std::string> listen{};
  /// Allows listening beyond loopback with no token.
  bool allow_anyone = false;
  /// Waits for an unknown name to be published, up to the client's timeout.
  bool wait = false;
  /// Called often while bytes are being copied. What it throws ends the copy.
  std::function<void(std::uint64_t copied, std::uint64_t total)> progress{};
};

/// Copies what `Replicas` finds at `location` into read-only regions, and checks them against their digests.
///
/// Those who copy the same contents at the same time form a chain, so that the source sends them once.
/// Each key is what the region's name adds to NAME: "" for a single region, "/sub/file" in a folder.
/// Throws `corrupt` if a digest doesn't match.
[[nodiscard]] LONGARM_API std::map<std::string, Region> copy_regions(const Client& client, std::string_view location,
                                                                     const CopyOptions& options = {});

}  // namespace longarm
