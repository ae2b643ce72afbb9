#pragma once

#include <atomic>
#include <mutex>

#include "weights/plan.hpp"
#include "weights/source.hpp"
#include "weights/waiter.hpp"

namespace longarm::weights {

/// A catalog and its latest plans, which versions of the same layout share. Thread-safe.
class Planner {
 public:
  explicit Planner(Catalog catalog) : catalog_(std::move(catalog)) {}

  [[nodiscard]] const Catalog& catalog() const { return catalog_; }
  [[nodiscard]] std::shared_ptr<const Plan> plan(std::span<const Tensor> targets);

 private:
  const Catalog catalog_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<const Plan>> plans_;  // The newest first.
};

/// What stands behind `WeightsVersion`.
struct VersionRecord {
  VersionRecord(Files its_files, std::shared_ptr<Planner> its_planner)
      : files(std::move(its_files)), planner(std::move(its_planner)) {}

  const Files files;  ///< At least one.
  const std::shared_ptr<Planner> planner;
  /// Loads that were given this as `changed_since`, and haven't succeeded. While there are any, the program's memory
  /// may hold something else, so nothing is skipped.
  std::atomic<unsigned> unfinished_updates = 0;
};

/// What stands behind `Weights`. Thread-safe on a shared client.
class Loader {
 public:
  Loader(std::shared_ptr<VersionRecord> version, std::shared_ptr<Source> source, Waiter waiter);

  [[nodiscard]] const std::shared_ptr<VersionRecord>& version() const { return version_; }
  [[nodiscard]] const Catalog& catalog() const { return version_->planner->catalog(); }
  [[nodiscard]] const std::map<std::string, std::string>& metadata() const { return metadata_; }
  [[nodiscard]] Transport transport() const { return transport_; }

  /// `held` may be null.
  std::vector<std::size_t> load(std::span<const Tensor> targets, VersionRecord* held, const WaitOptions& options);
  [[nodiscard]] std::shared_ptr<std::byte> view(std::string_view name);
  void close();

 private:
  /// Throws `closed`.
  [[nodiscard]] std::shared_ptr<Source> source();
  [[nodiscard]] bool is_same_in(const VersionRecord& other, const Piece& piece) const;
  /// Readers spread over the ranks that have the same contents.
  [[nodiscard]] Place choose_place(const Piece& piece) const;
  [[nodiscard]] std::uint64_t offset_of(Place place) const;

  const std::shared_ptr<VersionRecord> version_;
  const Waiter waiter_;
  const Transport transport_;
  const std::uint64_t seed_;
  std::map<std::string, std::string> metadata_;
  std::mutex mutex_;
  std::shared_ptr<Source> source_;
};

}  // namespace longarm::weights
