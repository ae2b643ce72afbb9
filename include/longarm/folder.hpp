#pragma once

#include <longarm/remote_region.hpp>

namespace longarm {

namespace detail {
class OpenFolder;
}

/// One version of the regions under a name, which the server keeps whole. Copies share it, and the last one closes it.
class LONGARM_API Folder {
 public:
  [[nodiscard]] Client client() const;
  /// Without a final slash.
  [[nodiscard]] const std::string& name() const;
  /// It differs whenever any name in the folder has come, gone or moved, and after a restart.
  [[nodiscard]] std::uint64_t id() const;
  /// At least one, sorted, under their names within the folder.
  [[nodiscard]] const std::vector<RegionInfo>& regions() const;

  /// Opens one of `regions()` as it was in this version. The region has its full name, and outlives the folder.
  /// Fails with `not_found`, or with `stale` once the region has been revoked.
  [[nodiscard]] RemoteRegion open(std::string_view name, WaitOptions options = {}) const;
  Operation<RemoteRegion> async_open(std::string_view name, WaitOptions options = {}) const;

  /// Lets go of the version now, whatever copies remain. Their `open` then fails with `closed`.
  void close() const;

 private:
  friend struct detail::Internal;
  explicit Folder(detail::Handle<detail::OpenFolder> folder) : handle_(std::move(folder)) {}

  detail::Handle<detail::OpenFolder> handle_;
};

}  // namespace longarm
