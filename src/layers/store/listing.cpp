// Finds a server's stores among its regions.

#include "store/layout.hpp"

namespace longarm {

std::vector<StoreStatus> stores(const Connection& server, WaitOptions options) {
  std::vector<StoreStatus> found;
  for (const RegionInfo& region : server.list(options)) {
    std::string_view name = region.name;
    if (!name.ends_with(store::region_suffix) || region.size < sizeof(store::Header)) continue;
    name.remove_suffix(store::region_suffix.size());
    store::Header header;
    server.open(region.name, {.timeout = options.timeout}).read(0, store::bytes_of(header), options);
    if (header.layout.magic != store::Layout::expected_magic) continue;  // Any region may have such a name.
    header.layout.check(region);
    found.push_back(header.status(name));
  }
  return found;
}

}  // namespace longarm
