#pragma once
// What takes a subscriber's tensors from one version to another, with no more need of the network.

#include "base/mapping.hpp"
#include "base/thread_pool.hpp"
#include "weights/loader.hpp"
#include "weights/projection.hpp"

namespace longarm::weights {

struct Update {
  struct Patch {
    std::shared_ptr<const Projection> projection;
    TileChanges changes;
  };

  struct Target {
    std::optional<Bytes> contents;  ///< All its elements, packed. The patches come after that.
    std::vector<Patch> patches;
    bool is_tied = false;  ///< Another target has the same elements.
  };

  /// Whether it sets every element, whatever the tensors hold.
  [[nodiscard]] bool is_whole() const;
  /// Takes in one that starts where this one ends.
  void append(Update later);
  void apply(std::span<const Tensor> tensors, ThreadPool& helpers) const;

  std::vector<Target> targets;
  std::vector<Mapping> memory{};  ///< Of the contents.
  std::uint64_t size = 0;         ///< Of that and of the patches.
};

/// Fetches the update from `base`, which may be null, to a loader's version. It never touches the tensors' memory.
class UpdateFetch {
 public:
  UpdateFetch(std::shared_ptr<Loader> loader, std::string name, std::shared_ptr<const VersionRecord> base,
              std::span<const Tensor> tensors, bool convert);

  [[nodiscard]] const Client& client() const { return loader_->client(); }

  /// Checks the tensors as a load does, and reads the patches that there are.
  Operation<void> read_patches();
  /// The bytes of the tensors that have none, and what the update will take in all.
  [[nodiscard]] std::uint64_t unpatched_size() const;
  [[nodiscard]] std::uint64_t size() const { return update_.size + unpatched_size(); }
  /// Reads those tensors into `memory`, which has room for them.
  Operation<Update> finish(Mapping memory);

 private:
  /// What is wanted of one rank.
  struct Share;

  void share_out(std::size_t target, std::vector<Share>& shares);
  [[nodiscard]] Place choose_place(const Shard& shard, std::size_t tensor) const;
  Operation<void> read_share(std::size_t rank, const Share& share);
  Operation<void> read_chain(std::size_t rank, const Share& share);

  std::shared_ptr<Loader> loader_;
  std::string name_;
  std::shared_ptr<const VersionRecord> base_;
  std::span<const Tensor> tensors_;
  Loader::Request request_;
  std::uint64_t seed_;
  Update update_;
  std::vector<bool> unpatched_;
};

std::uint64_t packed_size_of(const Tensor& tensor);

}  // namespace longarm::weights
