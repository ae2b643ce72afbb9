// Finds a server's stores among its regions.

#include <longarm/coroutine.hpp>
#include "store/layout.hpp"

namespace longarm {

Operation<std::vector<StoreStatus>> async_stores(Connection server, WaitOptions options) {
  const OpenOptions opening{.timeout = options.timeout};
  const std::vector<RegionInfo> regions = co_await server.async_list(options);
  std::vector<StoreStatus> found;
  for (const RegionInfo& listed : regions) {
    std::string_view name = listed.name;
    if (!name.ends_with(store::region_suffix) || listed.size < sizeof(store::Header)) continue;
    name.remove_suffix(store::region_suffix.size());
    const RemoteRegion region = co_await server.async_open(listed.name, opening);
    store::Header header;
    co_await region.async_read(0, store::bytes_of(header), options);
    if (header.layout.magic != store::Layout::expected_magic) continue;  // Any region may have such a name.
    header.layout.check(listed);
    found.push_back(header.status(name));
  }
  co_return found;
}

}  // namespace longarm
