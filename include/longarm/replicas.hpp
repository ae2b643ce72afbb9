#pragma once

#include <functional>
#include <longarm/client.hpp>
#include <longarm/region.hpp>
#include <map>

namespace longarm {

namespace replica {
class ReplicaReader;
}

/// Local memory, and the bytes of one region of `Replicas` that fill it.
struct ReplicaExtent {
  std::size_t region = 0;  ///< An index into `Replicas::regions`.
  std::uint64_t offset = 0;
  Bytes bytes{};
  std::vector<Stride> dimensions{};  ///< As in `RemoteRegion::read_strided`. Empty means one run.
};

/// A region, or a folder of them, read from all the servers of a service that have the same contents.
///
/// The contents are settled when it is made, by the first server that answers, and others are never mixed in.
/// A region with no digest is read from that server alone. Copies share it. Any number of reads may be in flight,
/// and on a shared client it works from any number of threads.
class LONGARM_API Replicas {
 public:
  /// `location` is `ADDRESS/NAME`: the region NAME or, if there is none or NAME ends in a slash, one version of the
  /// folder `NAME/`. An address other than `@service` stands for one server. Throws `not_found`.
  ///
  /// IDs are each server's own. So with `options.after`, the server that joined first decides, of those that answer
  /// and have NAME; if another one gave that ID, the result may be the same contents once more.
  Replicas(const Client& client, std::string_view location, OpenOptions options = {});
  static Operation<Replicas> async_open(const Client& client, std::string_view location, OpenOptions options = {});

  [[nodiscard]] const Client& client() const;
  /// At least one, under their full names, sorted.
  [[nodiscard]] const std::vector<RegionInfo>& regions() const;
  /// Of the folder or the single region, on the server that settled the contents. It is for `OpenOptions::after`.
  [[nodiscard]] std::uint64_t id() const;
  /// As those of `RemoteRegion`, for the first region on the server that settled the contents.
  [[nodiscard]] Transport transport() const;
  [[nodiscard]] std::string fallback_reason() const;

  // As those of `RemoteRegion`, for one of `regions()`. They fail only when no server with these contents is left.
  void read(const RegionInfo& region, std::uint64_t offset, Bytes into, WaitOptions options = {}) const;
  Operation<void> async_read(const RegionInfo& region, std::uint64_t offset, Bytes into,
                             WaitOptions options = {}) const;
  void read_strided(const RegionInfo& region, std::uint64_t offset, const std::vector<Stride>& dimensions, Bytes into,
                    WaitOptions options = {}) const;
  Operation<void> async_read_strided(const RegionInfo& region, std::uint64_t offset,
                                     const std::vector<Stride>& dimensions, Bytes into, WaitOptions options = {}) const;
  /// Any number of extents, of any of the regions, as one operation. All are checked before a byte moves.
  void read_many(std::span<const ReplicaExtent> extents, WaitOptions options = {}) const;
  Operation<void> async_read_many(std::span<const ReplicaExtent> extents, WaitOptions options = {}) const;

  /// One of `regions()` on the server that settled the contents, for what only a `RemoteRegion` can do.
  [[nodiscard]] RemoteRegion open(const RegionInfo& region, WaitOptions options = {}) const;

  /// Lets go of the contents and the connections now, whatever copies remain. When it returns, nothing touches the
  /// memory of reads in flight, which end with `cancelled`; later ones fail with `closed`.
  void close() const;

 private:
  explicit Replicas(std::shared_ptr<replica::ReplicaReader> reader) : reader_(std::move(reader)) {}

  std::shared_ptr<replica::ReplicaReader> reader_;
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

/// The same on a helper thread, which also calls `progress`.
LONGARM_API Operation<std::map<std::string, Region>> async_copy_regions(const Client& client, std::string_view location,
                                                                        const CopyOptions& options = {});

}  // namespace longarm
