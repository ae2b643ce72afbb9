#include "weights/loader.hpp"

#include <longarm/gpu.hpp>

#include "base/at_exit.hpp"
#include "base/error.hpp"
#include "base/mapping.hpp"
#include "base/random.hpp"
#include "weights/convert.hpp"
#include "weights/dtypes.hpp"
#include "weights/tensor_memory.hpp"

namespace longarm::weights {

Loader::Loader(std::shared_ptr<VersionRecord> version, FileSource source)
    : version_(std::move(version)),
      client_(source.reader->client()),
      seed_(random_id()),
      source_(std::move(source)),
      views_(version_->files.size()) {
  merge_metadata();
}

const std::map<std::string, std::string>& Loader::metadata() const {
  if (metadata_conflict_) throw Error(*metadata_conflict_);
  return metadata_;
}

Loader::ShardCopies Loader::all_pieces(const LoadPlan& plan) {
  ShardCopies pieces;
  for (const ShardCopy& piece : plan.pieces()) pieces.push_back(&piece);
  return pieces;
}

Operation<std::shared_ptr<const LoadPlan>> Loader::check(std::span<const Tensor> targets, const Request& request) {
  static_cast<void>(reader());
  std::shared_ptr<const LoadPlan> plan = version_->planner->plan(targets, request.convert);
  co_await check_ranks_agree(*plan, targets, request.waiting);
  for (const std::vector<std::size_t>& aliases : plan->aliases())
    co_await check_aliases_agree(*plan, aliases, targets, request.waiting);
  co_return plan;
}

Operation<std::vector<std::size_t>> Loader::load(std::vector<Tensor> targets, Request request) {
  const std::shared_ptr<Loader> alive = shared_from_this();
  const std::shared_ptr<const LoadPlan> plan = co_await check(targets, request);
  const std::shared_ptr<VersionRecord>& held = request.held;
  const WaitOptions& options = request.waiting;

  ShardCopies wanted = all_pieces(*plan);
  std::vector<bool> changed(targets.size(), !held);
  if (held) {
    Operation<void> hashing = client_.async_run([&](const std::atomic<bool>& stopping) {
      std::erase_if(wanted, [&](const ShardCopy* piece) {
        return !stopping && is_held(*held, *piece, targets[piece->target].bytes);
      });
    });
    co_await hashing;
    for (const ShardCopy* piece : wanted) changed[piece->target] = true;
  }
  co_await read(wanted, targets, options);
  co_await read_converted(*plan, targets, options);
  for (const std::size_t target : plan->conversions()) changed[target] = true;
  version_->load_failed = false;

  // A part of a shard has no digest of the publisher's, so the next `changed_since` needs one from here. Hashing GPU
  // memory takes a copy to the host, which pays only for a part that has stopped changing.
  std::erase_if(wanted, [&](const ShardCopy* piece) {
    return !request.may_be_held_later || digest_of_shard(*piece).empty() || is_whole_shard(*piece) ||
           (is_on_gpu(targets[piece->target].bytes) && (!held || !is_same_in(*held, *piece)));
  });
  if (!wanted.empty()) {
    Operation<void> hashing = client_.async_run([&](const std::atomic<bool>& stopping) {
      for (const ShardCopy* piece : wanted) {
        if (!stopping)
          version_->part_digests.add(digest_of_shard(*piece), piece->block,
                                     digest_of_target(piece->block, targets[piece->target].bytes));
      }
    });
    co_await hashing;
  }

  std::vector<std::size_t> loaded;
  for (std::size_t target = 0; target < targets.size(); ++target) {
    if (changed[plan->filled_by(target)]) loaded.push_back(target);
  }
  co_return loaded;
}

Operation<void> Loader::read(const ShardCopies& pieces, std::span<const Tensor> targets, const WaitOptions& options) {
  ReadBatcher batcher(transport());
  const auto add = [&](const ShardCopy& piece, std::byte* target) {
    const Place place = choose_place(piece);
    Block block = piece.block;
    block.from += offset_of(place);
    batcher.add(place.file, std::move(block), target);
  };
  std::map<std::size_t, ShardCopies> by_way_of_host;
  for (const ShardCopy* piece : pieces) {
    const Tensor& target = targets[piece->target];
    // A target that is filled on the host is written back whole, so it must have no gaps.
    if (is_on_gpu(target.bytes) && !ReadBatcher::suits_gpu(piece->block) &&
        size_of(target.shape, bits_of(target.dtype)) == target.bytes.size()) {
      by_way_of_host[piece->target].push_back(piece);
    } else {
      add(*piece, target.bytes.data());
    }
  }
  co_await drain(batcher, options);
  for (const auto& [index, its_pieces] : by_way_of_host) {
    std::vector<std::byte> on_host(targets[index].bytes.size());
    copy_bytes(on_host, targets[index].bytes);
    for (const ShardCopy* piece : its_pieces) add(*piece, on_host.data());
    co_await drain(batcher, options);
    copy_bytes(targets[index].bytes, on_host);
  }
}

Operation<void> Loader::read_converted(const LoadPlan& plan, std::span<const Tensor> targets,
                                       const WaitOptions& options) {
  constexpr std::uint64_t elements_at_once = 4 << 20;
  std::vector<Tensor> boxes;
  for (const std::size_t target : plan.conversions())
    std::ranges::move(cut_into_boxes(targets[target], elements_at_once), std::back_inserter(boxes));
  const Mapping buffer = Mapping::anonymous(boxes.empty() ? 0 : 2 * elements_at_once * sizeof(double));
  const Bytes converted = buffer.bytes().last(buffer.bytes().size() / 2);
  for (std::span<const Tensor> left = boxes; !left.empty();) {
    std::vector<Tensor> sources;
    for (std::uint64_t elements = 0, used = 0; sources.size() < left.size();) {
      const Tensor& box = left[sources.size()];
      elements += count_of(box.shape);
      if (elements > elements_at_once) break;
      Tensor& source = sources.emplace_back(box);
      source.dtype = catalog().tensors()[catalog().at(box.name)].dtype;
      source.strides.clear();
      source.bytes = buffer.bytes().subspan(used, size_of(box.shape, bits_of(source.dtype)).value());
      used += source.bytes.size();
    }
    const LoadPlan part(catalog(), sources);
    const ShardCopies pieces = all_pieces(part);
    co_await read(pieces, sources, options);
    Operation<void> converting = client_.async_run([&](const std::atomic<bool>&) {
      for (std::size_t index = 0; index < sources.size(); ++index) {
        const Tensor& box = left[index];
        const bool is_direct = !is_on_gpu(box.bytes) && Slice(box).packing().axes.empty();
        const Bytes packed = (is_direct ? box.bytes : converted).first(size_of(box.shape, bits_of(box.dtype)).value());
        convert(sources[index].dtype, sources[index].bytes.data(), box.dtype, packed.data(), count_of(box.shape));
        if (!is_direct) unpack_into(box, packed);
      }
    });
    co_await converting;
    left = left.subspan(sources.size());
  }
}

Operation<void> Loader::drain(ReadBatcher& batcher, WaitOptions options) {
  while (!batcher.empty()) {
    co_await fetch(batcher.next_batch(), options);
    batcher.finish_batch();
    if (!batcher.empty()) co_await client_.async_sleep(0ms);
  }
}

Operation<void> Loader::fetch(std::vector<ReplicaExtent> extents, WaitOptions options) {
  for (ReplicaExtent& extent : extents) extent.region = source_.regions[extent.region];
  bool has_read = false;
  const AtExit note([&] { version_->load_failed = version_->load_failed || !has_read; });  // A cancel counts too.
  const Result<void> read = co_await reader()->read(std::move(extents), options).as_result();
  has_read = read.ok();
  if (read) co_return;
  const Error& error = read.error();
  if (source_.version_name.empty()) throw Error(error);
  throw make_error(error.errc(), "cannot read {}: {}{}", source_.version_name, error.what(),
                   error.errc() == Errc::stale ? "; load a newer version, or raise the publisher's keep" : "")
      .with_origin(error.origin());
}

std::string_view Loader::digest_of_shard(const ShardCopy& piece) const {
  const Place place = catalog().shards(piece.tensor)[piece.shard].places.front();
  return version_->files[place.file]->digest(place.entry);
}

bool Loader::is_whole_shard(const ShardCopy& piece) const {
  const Place place = catalog().shards(piece.tensor)[piece.shard].places.front();
  const Entry& entry = version_->files[place.file]->header.entries[place.entry];
  return piece.block.size() == entry.end - entry.begin;
}

bool Loader::is_held(const VersionRecord& held, const ShardCopy& piece, ConstBytes target) {
  if (!is_same_in(held, piece)) return false;
  const std::string_view of_shard = digest_of_shard(piece);
  if (is_whole_shard(piece)) return digest_of_target(piece.block, target) == of_shard;
  std::string expected = held.part_digests.find(of_shard, piece.block);
  if (expected.empty() || digest_of_target(piece.block, target) != expected) return false;
  version_->part_digests.add(of_shard, piece.block, std::move(expected));
  return true;
}

std::shared_ptr<std::byte> Loader::view(std::string_view name) {
  const std::vector<Shard>& shards = catalog().shards(catalog().at(name));
  if (shards.empty()) return nullptr;
  const Place place = shards.front().places.front();
  const std::shared_ptr<replica::ReplicaReader> files = reader();
  if (!source_.version_name.empty())
    fail(Errc::not_supported, "{} can't be viewed in place, because a publisher reuses its memory; load a copy",
         source_.version_name);
  std::unique_lock lock(mutex_);
  std::shared_ptr<std::byte> file = views_[place.file].lock();
  if (!file) {
    lock.unlock();
    file = files->open(source_.regions[place.file]).view();
    lock.lock();
    views_[place.file] = file;
  }
  return {file, file.get() + offset_of(place)};
}

void Loader::close() {
  std::shared_ptr<replica::ReplicaReader> dropped;  // After the lock has been released.
  const std::lock_guard lock(mutex_);
  dropped.swap(source_.reader);
}

std::shared_ptr<replica::ReplicaReader> Loader::reader() {
  const std::lock_guard lock(mutex_);
  if (!source_.reader) fail(Errc::closed, "these weights have been closed; open them again");
  return source_.reader;
}

bool Loader::is_same_in(const VersionRecord& other, const ShardCopy& piece) const {
  const TensorIndex& theirs = other.planner->catalog();
  const TensorInfo& tensor = catalog().tensors()[piece.tensor];
  const std::optional<std::size_t> index = &theirs == &catalog() ? piece.tensor : theirs.find(tensor.name);
  if (!index || theirs.tensors()[*index].dtype != tensor.dtype || piece.shard >= theirs.shards(*index).size()) {
    return false;
  }
  const Place then = theirs.shards(*index)[piece.shard].places.front();
  return !digest_of_shard(piece).empty() && digest_of_shard(piece) == other.files[then.file]->digest(then.entry);
}

Place Loader::choose_place(const ShardCopy& piece) const {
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
