#pragma once

#include "client/open_folder.hpp"
#include "client/open_region.hpp"

namespace longarm::detail {

// These have a new connection hold what the last one held, unless that has been closed or lost for good.
// They have no deadline: those who wait for a region have their own.
void reopen(OpenRegion& region);
void reopen(OpenFolder& folder);

}  // namespace longarm::detail
