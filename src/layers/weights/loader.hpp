#pragma once

#include <atomic>
#include <mutex>

#include "replica/replica_reader.hpp"
#include "weights/held_digests.hpp"
#include "weights/planner.hpp"
#include "weights/read_batcher.hpp"

namespace longarm::weights {

/// What stands behind `WeightsVersion`.
struct VersionRecord {
  VersionRecord(Files its_files, std::shared_ptr<Planner> its_planner)
      : files(std::move(its_files)), planner(std::move(its_planner)) {}

  const Files files;  ///< At least one.
  const std::shared_ptr<Planner> planner;
  PartDigests part_digests;
  /// The latest load failed after its checks, so a follower gives this version again.
  std::atomic<bool> load_failed = false;
};

/// Where the bytes of a version's files come from.
struct FileSource {
  std::shared_ptr<replica::ReplicaReader> reader;
  std::vector<std::size_t> regions;  ///< For each file, its index among the reader's.
  Transport transport = Transport::tcp;
  std::string version_name{};         ///< For messages. Empty for a checkpoint.
  std::vector<Connection> servers{};  ///< For each of a publisher's files, one that has it.
};

/// What stands behind `Weights`. Thread-safe on a shared client.
class Loader : public std::enable_shared_from_this<Loader> {
 public:
  Loader(std::shared_ptr<VersionRecord> version, FileSource source);

  [[nodiscard]] const Client& client() const { return client_; }

  [[nodiscard]] const std::shared_ptr<VersionRecord>& version() const { return version_; }
  [[nodiscard]] const TensorIndex& catalog() const { return version_->planner->catalog(); }
  /// Throws `corrupt` if the ranks disagree on a value.
  [[nodiscard]] const std::map<std::string, std::string>& metadata() const;
  [[nodiscard]] Transport transport() const { return source_.transport; }

  [[nodiscard]] const std::vector<Connection>& servers() const { return source_.servers; }

  struct Request {
    std::shared_ptr<VersionRecord> held{};
    WaitOptions waiting{};
    bool convert = false;
    bool may_be_held_later = true;  ///< A later load may name this version as `held`.
  };

  Operation<std::vector<std::size_t>> load(std::vector<Tensor> targets, Request request);
  /// Throws what a load would before it touches the targets. It doesn't touch them either.
  Operation<std::shared_ptr<const LoadPlan>> check(std::span<const Tensor> targets, const Request& request);
  [[nodiscard]] std::shared_ptr<std::byte> view(std::string_view name);
  void close();

 private:
  /// Throws `closed`.
  [[nodiscard]] std::shared_ptr<replica::ReplicaReader> reader();
  using ShardCopies = std::vector<const ShardCopy*>;
  static ShardCopies all_pieces(const LoadPlan& plan);

  Operation<void> fetch(std::vector<ReplicaExtent> extents, WaitOptions options);
  Operation<void> drain(ReadBatcher& batcher, WaitOptions options);
  Operation<void> read(const ShardCopies& pieces, std::span<const Tensor> targets, const WaitOptions& options);
  /// Reads the plan's conversions through a buffer of bounded size.
  Operation<void> read_converted(const LoadPlan& plan, std::span<const Tensor> targets, const WaitOptions& options);

  // This group is in load_checks.cpp.
  void merge_metadata();
  /// Reads one target into new memory, where it is packed.
  Operation<std::vector<std::byte>> read_packed(Tensor target, const WaitOptions& options);
  // These throw if the load would be wrong, before it has touched the targets.
  Operation<void> check_ranks_agree(const LoadPlan& plan, std::span<const Tensor> targets, const WaitOptions& options);
  Operation<void> check_places_agree(std::size_t tensor, const Shard& shard, const WaitOptions& options);
  Operation<void> check_aliases_agree(const LoadPlan& plan, const std::vector<std::size_t>& aliases,
                                      std::span<const Tensor> targets, const WaitOptions& options);
  /// Whether digests show that two tied targets have equal sources.
  [[nodiscard]] bool are_known_equal(const Tensor& one, const Tensor& other) const;
  /// Reads the shard if its publisher's digest wasn't served.
  Operation<std::string> digest_at(Place place, const WaitOptions& options);

  /// Empty if it isn't known.
  [[nodiscard]] std::string_view digest_of_shard(const ShardCopy& piece) const;
  [[nodiscard]] bool is_whole_shard(const ShardCopy& piece) const;
  [[nodiscard]] bool is_same_in(const VersionRecord& other, const ShardCopy& piece) const;
  /// Whether the target holds the piece already.
  bool is_held(const VersionRecord& held, const ShardCopy& piece, ConstBytes target);
  /// Readers spread over the ranks that have the same contents.
  [[nodiscard]] Place choose_place(const ShardCopy& piece) const;
  [[nodiscard]] std::uint64_t offset_of(Place place) const;

  const std::shared_ptr<VersionRecord> version_;
  const Client client_;
  const std::uint64_t seed_;
  std::map<std::string, std::string> metadata_;
  std::optional<Error> metadata_conflict_;
  std::mutex mutex_;
  FileSource source_;                            // Its reader is null once this is closed.
  std::vector<std::weak_ptr<std::byte>> views_;  // The tensors of a file share one mapping.
};

}  // namespace longarm::weights
