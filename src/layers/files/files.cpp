// The public functions.

#include <longarm/files.hpp>

#include <longarm/server.hpp>
#include "base/socket_address.hpp"
#include "base/text.hpp"
#include "base/waiting.hpp"
#include "files/loaded_sources.hpp"
#include "files/mapped_digests.hpp"
#include "files/mirror.hpp"

namespace longarm {

void Server::publish_directory(std::string_view name, const std::filesystem::path& path,
                               const DirectoryOptions& options) {
  if (name.ends_with('/')) name.remove_suffix(1);
  check_name("folder", name);
  files::SourcesConfig config;
  config.sources.push_back({.name = std::string(name),
                            .kind = files::RegionSource::Kind::path,
                            .location = path / "",
                            .writable = options.access == Access::read_write,
                            .map = options.map});
  files::LoadedSources sources;
  sources.configure(config, std::nullopt);
  for (files::MappedDigests digests(sources); !digests.done();) digests.advance();
  std::map<std::string, Region> regions;
  for (const auto& [full_name, loaded] : sources.of(std::string(name)))
    regions.emplace(full_name.substr(name.size() + 1), loaded.region);
  publish_folder(name, regions);
}

SyncResult sync(const Client& client, std::string_view location, const std::filesystem::path& directory,
                const SyncOptions& options) {
  using Mode = files::Mirror::Mode;
  const auto progress = [&](std::uint64_t fetched, std::uint64_t total) {
    if (options.progress) options.progress(fetched, total);
  };
  files::Mirror mirror(directory, options.delete_others ? Mode::sync_and_delete : Mode::sync, {progress});
  const std::string folder = std::string(location) + (location.ends_with('/') ? "" : "/");
  replica::Contents contents =
      wait_calling([&] { progress(0, 0); }, replica::find_contents(client, folder, {.wait = options.wait}));
  return mirror.update(*std::make_shared<replica::ReplicaReader>(std::move(contents)));
}

Operation<SyncResult> async_sync(const Client& client, std::string_view location,
                                 const std::filesystem::path& directory, const SyncOptions& options) {
  return run_on_own_client<SyncResult>(client, [location = std::string(location), directory, options](
                                                   const Client& own, const std::function<void()>& check) {
    SyncOptions checking = options;
    checking.progress = [&](std::uint64_t fetched, std::uint64_t total) {
      check();
      if (options.progress) options.progress(fetched, total);
    };
    return sync(own, location, directory, checking);
  });
}

}  // namespace longarm
