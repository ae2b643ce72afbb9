#pragma once
// Served safetensors files, read from every replica that has them.

#include "weights/loader.hpp"

namespace longarm::weights {

/// Null if the location holds a publisher's files, which may be only one rank's share.
Operation<std::shared_ptr<Loader>> open_checkpoint(Client client, std::string_view location, OpenOptions options);

}  // namespace longarm::weights
