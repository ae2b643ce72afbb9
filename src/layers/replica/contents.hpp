#pragma once

#include <longarm/client.hpp>
#include <optional>

namespace longarm::replica {

/// What one server keeps open for a reader, so that a name that moves there changes nothing for it.
struct Holding {
  Connection connection;
  std::optional<Folder> folder{};       ///< Unset unless the contents are a folder.
  std::optional<RemoteRegion> first{};  ///< The first region, if it has been opened.
};

/// What a location stands for, according to one server.
struct Contents {
  std::string service;  ///< Empty if the location names a host.
  std::string name;     ///< Of the region or folder, without a final slash.
  std::uint64_t id = 0;
  std::vector<RegionInfo> regions;  ///< Under their full names.
  Holding origin;
  /// A region's name within the folder.
  [[nodiscard]] std::string_view inner_name(std::size_t region) const {
    return std::string_view(regions[region].name).substr(name.empty() ? 0 : name.size() + 1);
  }
};

/// The search that `Replicas` describes.
Operation<Contents> find_contents(Client client, std::string_view location, OpenOptions options);

/// One of `regions`, which are sorted by name. Null if there is none of this name.
const RegionInfo* find_region(const std::vector<RegionInfo>& regions, std::string_view name);

/// A region with no digest is known by its ID, or by its size alone if `wanted` has no ID either.
bool same_contents(const RegionInfo& found, const RegionInfo& wanted);

}  // namespace longarm::replica
