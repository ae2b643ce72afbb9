#include "weights/open_rank_file.hpp"

#include <algorithm>
#include <longarm/coroutine.hpp>

namespace longarm::weights {

Operation<OpenRankFile> open_rank_file(Connection server, Folder folder, Rank rank, WaitOptions options) {
  const std::string file_name = rank_file_name(rank);
  const RemoteRegion region = co_await folder.async_open(file_name, options);
  const std::string& name = region.info().name;
  std::string header(std::min(region.size(), 8_KiB), '\0');
  co_await region.async_read(0, header, options);
  const std::size_t have = header.size();
  header.resize(find_data_start(header, region.size(), name));
  if (header.size() > have) co_await region.async_read(have, Bytes(header).subspan(have), options);
  FileLayout file = parse_rank_file(name, parse_header(header, region.size(), name));
  file.identity = identity_of(region.info());

  const std::string digests_name = digests_file_name(rank);
  const std::uint64_t size = digests_size(file.header.entries.size());
  const auto are_the_digests = [&](const RegionInfo& other) {
    return other.name == digests_name && other.size == size;
  };
  if (std::ranges::any_of(folder.regions(), are_the_digests)) {
    file.digests.resize(size);
    const RemoteRegion digests = co_await folder.async_open(digests_name, options);
    co_await digests.async_read(0, file.digests, options);
    // In a copy on disk, the list may be left over from another version.
    if (!file.digests.starts_with(digest_of(header))) file.digests.clear();
  }
  OpenRankFile opened{rank, server, region, std::make_shared<const FileLayout>(std::move(file))};
  co_return opened;
}

}  // namespace longarm::weights
