#pragma once
// Fetching served folders into directories. `Server::publish_directory` goes the other way.

#include <filesystem>
#include <longarm/client.hpp>

namespace longarm {

struct SyncOptions {
  /// Deletes what the directory has and the folder doesn't. Otherwise that stays, and is an error if it is in a file's
  /// way.
  bool delete_others = false;
  /// Waits for an unknown folder to be published, up to the client's timeout.
  bool wait = false;
  /// Called often. What it throws ends the sync.
  std::function<void(std::uint64_t fetched, std::uint64_t total)> progress{};
};

struct SyncResult {
  Transport transport = Transport::tcp;
  std::string fallback_reason{};
  std::uint64_t fetched = 0;  ///< A count of files, as are the next two.
  std::uint64_t unchanged = 0;
  std::uint64_t deleted = 0;
  std::uint64_t bytes = 0;  ///< That were fetched.
};

/// Makes a directory equal to one version of the folder at `ADDRESS/NAME`, fetching only the files that differ.
///
/// No file is replaced until all have arrived, matched their digests and reached the disk. A sync that is cut off
/// leaves `.longarm-sync` in the directory, and the next one fetches only the rest. Symbolic links in it are never
/// followed.
LONGARM_API SyncResult sync(const Client& client, std::string_view location, const std::filesystem::path& directory,
                            const SyncOptions& options = {});
/// The same on a helper thread, which also calls `progress`.
LONGARM_API Operation<SyncResult> async_sync(const Client& client, std::string_view location,
                                             const std::filesystem::path& directory, const SyncOptions& options = {});

}  // namespace longarm
