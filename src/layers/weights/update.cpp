#include "weights/update.hpp"

#include <longarm/coroutine.hpp>
#include <longarm/gpu.hpp>

#include "base/bulk_copy.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "weights/convert.hpp"
#include "weights/dtypes.hpp"
#include "weights/patch_reader.hpp"
#include "weights/tensor_memory.hpp"

namespace longarm::weights {

std::uint64_t packed_size_of(const Tensor& tensor) { return size_of(tensor.shape, bits_of(tensor.dtype)).value_or(0); }

bool Update::is_whole() const {
  return std::ranges::all_of(targets, [](const Target& target) { return target.contents || target.is_tied; });
}

void Update::append(Update later) {
  for (std::size_t index = 0; index < targets.size(); ++index) {
    Target& target = later.targets[index];
    if (target.contents || target.is_tied) {
      targets[index] = std::move(target);
    } else {
      std::ranges::move(target.patches, std::back_inserter(targets[index].patches));
    }
  }
  std::ranges::move(later.memory, std::back_inserter(memory));
  size += later.size;
}

void Update::apply(std::span<const Tensor> tensors, ThreadPool& helpers) const {
  const auto apply_to = [&](std::size_t index) {
    const Target& target = targets[index];
    if (target.contents) unpack_into(tensors[index], *target.contents);
    if (target.patches.empty()) return;
    edit_on_host(tensors[index].bytes, [&](std::byte* bytes) {
      for (const Patch& patch : target.patches) patch.projection->apply(patch.changes, bytes);
    });
  };
  // Targets whose ranges meet go to one thread: they may overlap, and on a GPU their gaps are written back too.
  std::map<std::size_t, std::vector<std::size_t>> by_first;
  const std::vector<OverlapGroup> overlaps = find_overlap_groups(tensors);
  for (std::size_t index = 0; index < tensors.size(); ++index) by_first[overlaps[index].first].push_back(index);
  std::vector<const std::vector<std::size_t>*> groups;
  groups.reserve(by_first.size());
  for (const auto& [first, group] : by_first) groups.push_back(&group);
  std::atomic<std::size_t> next = 0;
  share_among_cores(helpers, size, [&] {
    for (std::size_t at = next++; at < groups.size(); at = next++) std::ranges::for_each(*groups[at], apply_to);
  });
}

struct UpdateFetch::Share {
  std::vector<PatchReader::Wanted> wanted;
  std::vector<std::size_t> targets;  // One for each of those.
};

UpdateFetch::UpdateFetch(std::shared_ptr<Loader> loader, std::string name, std::shared_ptr<const VersionRecord> base,
                         std::span<const Tensor> tensors, bool convert)
    : loader_(std::move(loader)),
      name_(std::move(name)),
      base_(std::move(base)),
      tensors_(tensors),
      request_{.convert = convert, .may_be_held_later = false},
      seed_(random_id()),
      update_{std::vector<Update::Target>(tensors.size())},
      unpatched_(tensors.size()) {
  if (base_ && !same_layout(base_->files, loader_->version()->files)) base_.reset();
}

Operation<void> UpdateFetch::read_patches() {
  const std::shared_ptr<const LoadPlan> plan = co_await loader_->check(tensors_, request_);
  std::vector<Share> shares(loader_->servers().size());
  for (std::size_t target = 0; target < tensors_.size(); ++target) {
    if (plan->filled_by(target) != target || has_no_elements(tensors_[target].shape)) {
      update_.targets[target].is_tied = true;
    } else if (base_) {
      share_out(target, shares);
    } else {
      unpatched_[target] = true;
    }
  }
  constexpr std::uint64_t patch_overhead = 400;  // Its projection, and the heap's own.
  std::vector<Operation<void>> reading;
  for (std::size_t rank = 0; rank < shares.size(); ++rank) {
    if (!shares[rank].wanted.empty()) reading.push_back(read_share(rank, shares[rank]));
  }
  co_await when_all(reading);
  for (std::size_t target = 0; target < tensors_.size(); ++target) {
    std::vector<Update::Patch>& patches = update_.targets[target].patches;
    if (unpatched_[target]) patches.clear();
    std::ranges::reverse(patches);  // They were read from the newest back.
    for (const Update::Patch& patch : patches)
      update_.size += patch.changes.size() + patch.changes.tiles.size() * sizeof(TileChanges::Tile) + patch_overhead;
  }
}

void UpdateFetch::share_out(std::size_t target, std::vector<Share>& shares) {
  const TensorIndex& catalog = loader_->catalog();
  const std::size_t tensor = catalog.at(tensors_[target].name);
  const std::uint64_t word_size = bits_of(catalog.tensors()[tensor].dtype) / 8;
  for (const Shard& shard : catalog.shards(tensor)) {
    const Place place = choose_place(shard, tensor);
    const std::string_view digest = loader_->version()->files[place.file]->digest(place.entry);
    if (!digest.empty() && digest == base_->files[place.file]->digest(place.entry)) continue;
    unpatched_[target] = word_size == 0;
    if (word_size == 0) return;
    auto projection =
        std::make_shared<const Projection>(catalog.start_of(shard), catalog.shape_of(shard), tensors_[target]);
    if (projection->is_empty()) continue;
    shares[place.file].wanted.push_back({place.entry, word_size, std::move(projection)});
    shares[place.file].targets.push_back(target);
  }
}

/// Readers spread over the ranks that agree with the first, in both versions.
Place UpdateFetch::choose_place(const Shard& shard, std::size_t tensor) const {
  const Place first = shard.places.front();
  const Place other = shard.places[(seed_ + tensor) % shard.places.size()];
  const auto agree = [&](const Files& files) {
    const std::string_view digest = files[first.file]->digest(first.entry);
    return !digest.empty() && digest == files[other.file]->digest(other.entry);
  };
  return agree(base_->files) && agree(loader_->version()->files) ? other : first;
}

Operation<void> UpdateFetch::read_share(std::size_t rank, const Share& share) {
  const Result<void> read = co_await read_chain(rank, share).as_result();
  if (read) co_return;
  const Error& error = read.error();
  if (error.errc() != Errc::not_found && error.errc() != Errc::stale && error.errc() != Errc::corrupt)
    throw Error(error);
  log(error.errc() == Errc::corrupt ? LogLevel::warning : LogLevel::debug,
      "reading whole tensors from rank {} of {}: {}", rank, quote(name_), error.what());
  for (const std::size_t target : share.targets) unpatched_[target] = true;
}

// Each patch names its base by its digest, so the chain is right if it arrives at the file that the tensors hold.
Operation<void> UpdateFetch::read_chain(std::size_t rank, const Share& share) {
  const FileLayout& file = *loader_->version()->files[rank];
  const FileLayout& held = *base_->files[rank];
  const std::string patch_name =
      patch_file_name({static_cast<unsigned>(rank), static_cast<unsigned>(loader_->servers().size())});
  std::uint64_t version = file.stamp.version;
  std::uint64_t room = 0;  // Patches of more than this would be slower than the tensors.
  for (const std::size_t target : std::set(share.targets.begin(), share.targets.end()))
    room += packed_size_of(tensors_[target]);
  room = std::max(room, 1_MiB);

  for (std::string identity = file.identity; identity != held.identity;) {
    if (version <= held.stamp.version) fail(Errc::not_found, "its patches don't start from the version that is held");
    const std::string name = join_names(version_folder_name(name_, version), patch_name);
    const RemoteRegion patch = co_await loader_->servers()[rank].async_open(name);
    PatchReader reader(patch.size(), file.header.entries.size(), identity, share.wanted);
    for (std::vector<Extent> reads = reader.next_reads(); !reads.empty(); reads = reader.next_reads())
      co_await patch.async_read_many(reads);

    for (std::size_t index = 0; index < share.wanted.size(); ++index) {
      const std::size_t target = share.targets[index];
      std::optional<TileChanges>& changes = reader.changes()[index];
      if (!changes) unpatched_[target] = true;
      if (unpatched_[target] || changes->tiles.empty()) continue;
      if (changes->size() > room) fail(Errc::not_found, "its patches add up to more than the tensors");
      room -= changes->size();
      const std::string& from = file.header.entries[share.wanted[index].entry].dtype;
      if (const std::string& to = tensors_[target].dtype; from != to) {
        std::vector<std::byte> values(changes->places.size() * bits_of(to) / 8);
        convert(from, changes->values.data(), to, values.data(), changes->places.size());
        changes->values = std::move(values);
      }
      update_.targets[target].patches.push_back({share.wanted[index].projection, std::move(*changes)});
    }
    if (reader.base_version() >= version) fail(Errc::corrupt, "the patch is based on a later version");
    version = reader.base_version();
    identity = reader.base();
  }
}

std::uint64_t UpdateFetch::unpatched_size() const {
  std::uint64_t total = 0;
  for (std::size_t target = 0; target < tensors_.size(); ++target)
    total += unpatched_[target] ? packed_size_of(tensors_[target]) : 0;
  return total;
}

Operation<Update> UpdateFetch::finish(Mapping memory) {
  std::vector<Tensor> staged;
  Bytes left = memory.bytes();
  for (std::size_t target = 0; target < tensors_.size(); ++target) {
    if (!unpatched_[target]) continue;
    Tensor& tensor = staged.emplace_back(tensors_[target]);
    tensor.strides.clear();
    update_.targets[target].contents = tensor.bytes = left.first(packed_size_of(tensor));
    left = left.subspan(tensor.bytes.size());
  }
  if (!staged.empty()) {
    Operation<std::vector<std::size_t>> loading = loader_->load(std::move(staged), request_);
    co_await loading;
  }
  update_.size += memory.bytes().size();
  if (!memory.bytes().empty()) update_.memory.push_back(std::move(memory));
  co_return std::move(update_);
}

}  // namespace longarm::weights
