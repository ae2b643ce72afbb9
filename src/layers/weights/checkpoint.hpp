#pragma once
// Served safetensors files, read from every replica that has them.

#include "weights/loader.hpp"

namespace longarm::weights {

/// Null if the location holds a publisher's files, which may be only one rank's share.
std::shared_ptr<Loader> open_checkpoint(const Client& client, std::string_view location, const WeightsOptions& options);

}  // namespace longarm::weights
