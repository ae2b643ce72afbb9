// A loader's checks that ranks agree with each other, and that targets which share memory have equal sources.

#include "base/digest.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "weights/dtypes.hpp"
#include "weights/json_walk.hpp"
#include "weights/loader.hpp"
#include "weights/tensor_memory.hpp"

namespace longarm::weights {
namespace {

bool may_differ(const FileLayout& one, const FileLayout& other, std::string_view name) {
  const auto allows = [&](const FileLayout& file) { return !file.may_differ || file.may_differ->contains(name); };
  return allows(one) && allows(other);
}

Error disagreement(std::string_view kind, std::string_view name, std::size_t rank, std::size_t other,
                   const Stamp& stamp) {
  return make_error(Errc::corrupt,
                    "{} {} of version {} differs between ranks {} and {}; give each rank's its own name or slice, or "
                    "name it in the publisher's may_differ",
                    kind, quote_briefly(name), stamp.version, rank, other);
}

}  // namespace

void Loader::merge_metadata() {
  const Files& files = version_->files;
  std::map<std::string_view, std::size_t> givers;
  for (std::size_t file = 0; file < files.size(); ++file) {
    for (const auto& [key, value] : files[file]->header.metadata) {
      const std::size_t first = givers.try_emplace(key, file).first->second;
      if (metadata_.try_emplace(key, value).first->second == value || may_differ(*files[first], *files[file], key))
        continue;
      metadata_conflict_ = disagreement("metadata", key, first, file, files.front()->stamp);
    }
  }
}

Operation<std::vector<std::byte>> Loader::read_packed(Tensor target, const WaitOptions& options) {
  std::vector<std::byte> packed(size_of(target.shape, bits_of(target.dtype)).value());
  target.bytes = packed;
  target.strides.clear();
  const std::span<const Tensor> targets(&target, 1);
  const LoadPlan plan(catalog(), targets, true);
  co_await check_ranks_agree(plan, targets, options);
  const ShardCopies pieces = all_pieces(plan);
  co_await read(pieces, targets, options);
  co_await read_converted(plan, targets, options);
  co_return packed;
}

Operation<void> Loader::check_ranks_agree(const LoadPlan& plan, std::span<const Tensor> targets,
                                          const WaitOptions& options) {
  for (const ShardCopy& piece : plan.pieces()) {
    const Shard& shard = catalog().shards(piece.tensor)[piece.shard];
    if (shard.places.size() > 1) co_await check_places_agree(piece.tensor, shard, options);
  }
  for (const std::size_t target : plan.conversions()) {
    const std::size_t tensor = catalog().at(targets[target].name);
    for (const Shard& shard : catalog().shards(tensor)) {
      if (shard.places.size() > 1) co_await check_places_agree(tensor, shard, options);
    }
  }
}

Operation<void> Loader::check_places_agree(std::size_t tensor, const Shard& shard, const WaitOptions& options) {
  const Files& files = version_->files;
  const Place first = shard.places.front();
  const std::string& name = catalog().tensors()[tensor].name;
  std::string expected;
  for (const Place other : std::span(shard.places).subspan(1)) {
    if (may_differ(*files[first.file], *files[other.file], name)) continue;
    if (expected.empty()) expected = co_await digest_at(first, options);
    std::string found(files[other.file]->digest(other.entry));
    if (found.empty()) found = co_await digest_at(other, options);
    if (found != expected) throw disagreement("tensor", name, first.file, other.file, files.front()->stamp);
  }
}

Operation<std::string> Loader::digest_at(Place place, const WaitOptions& options) {
  const FileLayout& file = *version_->files[place.file];
  if (!file.digests.empty()) co_return std::string(file.digest(place.entry));
  const Entry& entry = file.header.entries[place.entry];
  Digest digest;
  std::vector<std::byte> part;
  for (std::uint64_t done = 0; done < entry.end - entry.begin; done += part.size()) {
    part.resize(std::min(entry.end - entry.begin - done, 8_MiB));
    std::vector<ReplicaExtent> extents(1);
    extents[0] = {.region = place.file, .offset = offset_of(place) + done, .bytes = part};
    co_await fetch(std::move(extents), options);
    digest.add(part);
  }
  co_return digest.text();
}

// It loads them into a copy of their memory, and then looks whether each still holds its own source.
Operation<void> Loader::check_aliases_agree(const LoadPlan& plan, const std::vector<std::size_t>& aliases,
                                            std::span<const Tensor> targets, const WaitOptions& options) {
  const auto is_known_right = [&](std::size_t target) {
    return plan.filled_by(target) == aliases.front() && are_known_equal(targets[target], targets[aliases.front()]);
  };
  if (std::ranges::all_of(aliases, is_known_right)) co_return;

  std::uint64_t reach = 0;
  for (const std::size_t target : aliases)
    reach = std::max(reach, plan.offset_among_aliases(target) + targets[target].bytes.size());
  std::vector<std::byte> trial(reach);
  const auto scatter_of = [&](std::size_t target) {
    Block block = Slice(targets[target]).unpacking();
    block.to = plan.offset_among_aliases(target);
    return block;
  };
  std::vector<std::string> digests;
  for (const std::size_t target : aliases) {
    const std::vector<std::byte> packed = co_await read_packed(targets[target], options);
    digests.push_back(digest_of(packed));
    scatter_of(target).copy(packed.data(), trial.data());
  }
  for (std::size_t i = 0; i < aliases.size(); ++i) {
    if (digest_of_target(scatter_of(aliases[i]), trial) == digests[i]) continue;
    std::vector<std::string> others;
    for (const std::size_t other : aliases) {
      if (other != aliases[i]) others.push_back(targets[other].name);
    }
    fail(Errc::invalid_argument,
         "tensor {} shares its memory with {}, but the served tensors differ; untie them, or load only one",
         quote_briefly(targets[aliases[i]].name), name_some(others));
  }
}

bool Loader::are_known_equal(const Tensor& one, const Tensor& other) const {
  if (one.start != other.start || one.step != other.step) return false;
  const auto is_same = [&](const Shard& a, const Shard& b) {
    const auto digest = [&](Place place) { return version_->files[place.file]->digest(place.entry); };
    return &a == &b ||
           (catalog().start_of(a) == catalog().start_of(b) && catalog().shape_of(a) == catalog().shape_of(b) &&
            !digest(a.places.front()).empty() && digest(a.places.front()) == digest(b.places.front()));
  };
  return std::ranges::equal(catalog().shards(catalog().at(one.name)), catalog().shards(catalog().at(other.name)),
                            is_same);
}

}  // namespace longarm::weights
