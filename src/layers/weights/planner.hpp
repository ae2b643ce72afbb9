#pragma once

#include <memory>
#include <mutex>

#include "weights/plan.hpp"

namespace longarm::weights {

/// A catalog and its latest plans, which versions of the same layout share. Thread-safe.
class Planner {
 public:
  explicit Planner(TensorIndex catalog) : catalog_(std::move(catalog)) {}

  [[nodiscard]] const TensorIndex& catalog() const { return catalog_; }
  [[nodiscard]] std::shared_ptr<const LoadPlan> plan(std::span<const Tensor> targets, bool convert);

 private:
  const TensorIndex catalog_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<const LoadPlan>> plans_;  // The newest first.
};

}  // namespace longarm::weights
