#include "weights/open_rank_file.hpp"

#include <algorithm>

namespace longarm::weights {
namespace {

/// The steps of `async_open_offer`. Each pending step holds it, and so the memory that is being read into.
class OfferReader : public std::enable_shared_from_this<OfferReader> {
 public:
  OfferReader(Folder folder, Rank rank, WaitOptions options)
      : folder_(std::move(folder)), rank_(rank), options_(options) {}

  Operation<OpenRankFile> start() {
    const auto self = shared_from_this();
    return folder_.async_open(rank_file_name(rank_), options_)
        .then([self](RemoteRegion region) { return self->read_start(std::move(region)); })
        .then([self] { return self->read_rest_of_header(); })
        .then([self] { return self->read_digests(); })
        .then([self] { return self->finish(); });
  }

 private:
  static constexpr std::uint64_t first_read_size = 64_KiB;

  Operation<void> read_start(RemoteRegion region) {
    region_ = std::move(region);
    header_.resize(std::min(region_->size(), first_read_size));
    return region_->async_read(0, header_, options_);
  }

  Operation<void> read_rest_of_header() {
    const std::uint64_t size = find_data_start(header_, region_->size(), region_->info().name);
    const std::uint64_t have = std::min<std::uint64_t>(header_.size(), size);
    header_.resize(size);
    return region_->async_read(have, Bytes(header_).subspan(have), options_);
  }

  Operation<void> read_digests() {
    const std::string& name = region_->info().name;
    file_ = parse_rank_file(name, parse_header(header_, region_->size(), name));
    file_->identity = identity_of(region_->info());
    const std::string wanted = digests_file_name(rank_);
    const std::uint64_t size = digests_size(file_->header.entries.size());
    const auto is_it = [&](const RegionInfo& region) { return region.name == wanted && region.size == size; };
    if (std::none_of(folder_.regions().begin(), folder_.regions().end(), is_it))
      return region_->async_read(0, {}, options_);
    file_->digests.resize(size);
    return folder_.async_open(wanted, options_).then([self = shared_from_this()](RemoteRegion digests) {
      self->digests_ = std::move(digests);
      return self->digests_->async_read(0, self->file_->digests, self->options_);
    });
  }

  OpenRankFile finish() {
    // In a copy on disk, the list may be left over from another version.
    if (!file_->digests.starts_with(digest_of(header_))) file_->digests.clear();
    digests_.reset();
    return {rank_, std::move(*region_), std::make_shared<const FileLayout>(std::move(*file_))};
  }

  Folder folder_;
  Rank rank_;
  WaitOptions options_;
  std::optional<RemoteRegion> region_;
  std::optional<RemoteRegion> digests_;
  std::string header_;
  std::optional<FileLayout> file_;
};

}  // namespace

Operation<OpenRankFile> async_open_offer(const Folder& folder, Rank rank, WaitOptions options) {
  return std::make_shared<OfferReader>(folder, rank, options)->start();
}

}  // namespace longarm::weights
