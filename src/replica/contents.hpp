#pragma once

#include <longarm/client.hpp>

namespace longarm::detail {

/// What a location stands for, according to one server.
struct Contents {
  std::string service;  ///< Empty if the location names a host.
  std::string name;     ///< Of the region or folder, without a final slash.
  Connection server;
  std::vector<RegionInfo> regions;
  RemoteRegion first;  ///< Held open, so that a single region can't be replaced under the reader.
};

/// As the constructor of `Replicas`.
Contents find_contents(const Client& client, std::string_view location, const OpenOptions& options);

}  // namespace longarm::detail
