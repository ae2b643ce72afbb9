#pragma once

#include <atomic>
#include <deque>

#include "weights/source.hpp"
#include "weights/waiter.hpp"

namespace longarm::weights {

/// The files of one published version, each open on one server or more.
class VersionSource final : public Source {
 public:
  /// `files` has, for each rank, the regions that hold its file. `name` is for messages.
  VersionSource(std::string name, const std::vector<std::vector<RemoteRegion>>& files, Duration timeout, Waiter waiter);

  [[nodiscard]] Transport transport() const override { return transport_; }
  void read(std::span<ReplicaExtent> extents, const WaitOptions& options) override;
  [[nodiscard]] std::shared_ptr<std::byte> view(std::size_t file) override;

 private:
  struct Holder {
    explicit Holder(RemoteRegion its_region) : region(std::move(its_region)) {}

    const RemoteRegion region;
    std::atomic<unsigned> failures = 0;  ///< Since its last success. Those with the fewest are used.
  };
  class Round;

  const std::string name_;
  const Duration timeout_;
  const Waiter waiter_;
  Transport transport_ = Transport::local;
  std::vector<std::deque<Holder>> files_;
};

}  // namespace longarm::weights
