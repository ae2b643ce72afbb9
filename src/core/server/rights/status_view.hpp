#pragma once

#include "server/rights/policy.hpp"

namespace longarm::detail {

/// These take out what the tenant may not see.
std::vector<RegionInfo> as_seen_by(const Tenant& tenant, std::vector<RegionInfo> regions);
ServerStatus as_seen_by(const Tenant& tenant, ServerStatus status);

}  // namespace longarm::detail
