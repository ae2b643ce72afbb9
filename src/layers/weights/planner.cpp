#include "weights/planner.hpp"

namespace longarm::weights {

std::shared_ptr<const LoadPlan> Planner::plan(std::span<const Tensor> targets, bool convert) {
  constexpr std::size_t plans_kept = 4;
  std::unique_lock lock(mutex_);
  const std::vector<std::shared_ptr<const LoadPlan>> known = plans_;
  lock.unlock();
  for (const auto& plan : known) {
    if ((convert || !plan->may_convert()) && plan->fits(targets)) return plan;
  }
  auto plan = std::make_shared<const LoadPlan>(catalog_, targets, convert);
  if (targets.size() < 2) return plan;  // Not worth the place of one for a whole model.
  lock.lock();
  if (plans_.size() == plans_kept) plans_.pop_back();
  plans_.insert(plans_.begin(), plan);
  return plan;
}

}  // namespace longarm::weights
