#pragma once

#include <longarm/connection.hpp>
#include <longarm/folder.hpp>

#include "weights/rank_file.hpp"

namespace longarm::weights {

/// One rank's file of one version, open on a server.
struct OpenRankFile {
  Rank rank;
  Connection server;
  RemoteRegion region;
  std::shared_ptr<const FileLayout> file;
};

/// Opens the rank's file in a folder that has it, and reads its header and its digests.
Operation<OpenRankFile> open_rank_file(Connection server, Folder folder, Rank rank, WaitOptions options);

}  // namespace longarm::weights
