#pragma once
// Where a server's regions come from.

#include <functional>
#include <longarm/replicas.hpp>

#include "base/error.hpp"

namespace longarm::files {

/// What gives a region, or a folder of them.
struct RegionSource {
  enum class Kind { size, path, copy };

  std::string name;
  Kind kind = Kind::size;
  std::uint64_t size = 0;  ///< For a saved file, what it starts with if it doesn't exist. Then 0 means that it must.
  std::string location{};  ///< A path, or the ADDRESS/REGION to copy.
  bool writable = false;
  bool map = false;
  std::optional<Duration> save_every{};

  bool operator==(const RegionSource&) const = default;
};

struct SourcesConfig {
  std::vector<RegionSource> sources;
  std::vector<std::string> writable;  ///< Regions and folders, within any source.
  std::vector<std::string> mapped;
  std::map<std::string, std::string> places;  ///< The file and line of each `regions.NAME` and `tokens.NAME`.

  // For each copy.
  std::function<ClientOptions()> copy_client;
  std::function<CopyOptions()> copy_options;

  /// Runs `step`. If it throws and `key` is in `places`, the message gets that place in front.
  void blame(const std::string& key, const std::function<void()>& step) const {
    try {
      step();
    } catch (const Error& error) {
      if (!places.contains(key)) throw;
      fail(error.errc(), "{}: {}", places.at(key), error.what());
    }
  }
};

}  // namespace longarm::files
