#include "weights/loader.hpp"

#include <longarm/gpu.hpp>

#include "base/error.hpp"
#include "base/random.hpp"
#include "weights/transfer.hpp"

namespace longarm::weights {

std::shared_ptr<const Plan> Planner::plan(std::span<const Tensor> targets) {
  constexpr std::size_t plans_kept = 4;
  std::unique_lock lock(mutex_);
  const std::vector<std::shared_ptr<const Plan>> known = plans_;
  lock.unlock();
  for (const auto& plan : known) {
    if (plan->fits(targets)) return plan;
  }
  auto plan = std::make_shared<const Plan>(catalog_, targets);
  if (targets.size() < 2) return plan;  // Not worth the place of one for a whole model.
  lock.lock();
  if (plans_.size() == plans_kept) plans_.pop_back();
  plans_.insert(plans_.begin(), plan);
  return plan;
}

Loader::Loader(std::shared_ptr<VersionRecord> version, std::shared_ptr<Source> source, Waiter waiter)
    : version_(std::move(version)),
      waiter_(std::move(waiter)),
      transport_(source->transport()),
      seed_(random_id()),
      source_(std::move(source)) {
  for (const auto& file : version_->files) metadata_.insert(file->header.metadata.begin(), file->header.metadata.end());
}

std::vector<std::size_t> Loader::load(std::span<const Tensor> targets, VersionRecord* held,
                                      const WaitOptions& options) {
  const std::shared_ptr<Source> from = source();
  const std::shared_ptr<const Plan> plan = version_->planner->plan(targets);
  const bool may_skip = held != nullptr && held->unfinished_updates++ == 0;

  Transfer transfer(transport_, [&](std::span<ReplicaExtent> extents) {
    from->read(extents, options);
    waiter_.interrupt();
  });
  std::vector<bool> changed(targets.size(), !may_skip);
  Block block;
  const auto add = [&](const Piece& piece, std::byte* target) {
    const Place place = choose_place(piece);
    block = piece.block;
    block.from += offset_of(place);
    transfer.add(place.file, block, target);
  };
  // A target that is filled on the host is written back whole, so it must have no gaps.
  std::vector<std::uint64_t> planned(targets.size());
  for (const Piece& piece : plan->pieces()) planned[piece.target] += piece.block.size();
  std::map<std::size_t, std::vector<const Piece*>> by_way_of_host;
  for (const Piece& piece : plan->pieces()) {
    if (may_skip && is_same_in(*held, piece)) continue;
    changed[piece.target] = true;
    const Bytes target = targets[piece.target].bytes;
    if (is_on_gpu(target) && !Transfer::suits_gpu(piece.block) && planned[piece.target] == target.size()) {
      by_way_of_host[piece.target].push_back(&piece);
    } else {
      add(piece, target.data());
    }
  }
  transfer.finish();
  for (const auto& [index, pieces] : by_way_of_host) {
    std::vector<std::byte> on_host(targets[index].bytes.size());
    copy_bytes(on_host, targets[index].bytes);
    for (const Piece* piece : pieces) add(*piece, on_host.data());
    transfer.finish();
    copy_bytes(targets[index].bytes, on_host);
  }
  if (held != nullptr) --held->unfinished_updates;

  std::vector<std::size_t> loaded;
  for (std::size_t target = 0; target < targets.size(); ++target) {
    if (changed[plan->filled_by(target)]) loaded.push_back(target);
  }
  return loaded;
}

std::shared_ptr<std::byte> Loader::view(std::string_view name) {
  const std::vector<Shard>& shards = catalog().shards(catalog().at(name));
  if (shards.empty()) return nullptr;
  const Place place = shards.front().places.front();
  std::shared_ptr<std::byte> file = source()->view(place.file);
  return {file, file.get() + offset_of(place)};
}

void Loader::close() {
  std::shared_ptr<Source> dropped;  // After the lock has been released.
  const std::lock_guard lock(mutex_);
  dropped.swap(source_);
}

std::shared_ptr<Source> Loader::source() {
  const std::lock_guard lock(mutex_);
  if (!source_) fail(Errc::closed, "these weights have been closed; open them again");
  return source_;
}

bool Loader::is_same_in(const VersionRecord& other, const Piece& piece) const {
  const Catalog& theirs = other.planner->catalog();
  const TensorInfo& tensor = catalog().tensors()[piece.tensor];
  const std::optional<std::size_t> index = &theirs == &catalog() ? piece.tensor : theirs.find(tensor.name);
  if (!index || theirs.tensors()[*index].dtype != tensor.dtype || piece.shard >= theirs.shards(*index).size()) {
    return false;
  }
  const Shard& now = catalog().shards(piece.tensor)[piece.shard];
  const Shard& then = theirs.shards(*index)[piece.shard];
  const std::string_view digest = version_->files[now.places.front().file]->digest(now.places.front().entry);
  return now.start == then.start && now.shape == then.shape && !digest.empty() &&
         digest == other.files[then.places.front().file]->digest(then.places.front().entry);
}

Place Loader::choose_place(const Piece& piece) const {
  const std::vector<Place>& places = catalog().shards(piece.tensor)[piece.shard].places;
  const Place other = places[(seed_ + piece.tensor) % places.size()];
  const std::string_view digest = version_->files[places.front().file]->digest(places.front().entry);
  return !digest.empty() && digest == version_->files[other.file]->digest(other.entry) ? other : places.front();
}

std::uint64_t Loader::offset_of(Place place) const {
  const Header& header = version_->files[place.file]->header;
  return header.data_start + header.entries[place.entry].begin;
}

}  // namespace longarm::weights
