#pragma once
// Transfers by the `local` transport, which are copies to and from a mapping.

#include <condition_variable>

#include "client/connect/peer.hpp"

namespace longarm::detail {

/// Copies checked extents on the calling thread. It takes no lock.
template <fabric::Opcode opcode, class Extents>
inline void copy_locally(const OpenRegion& region, const Extents& extents) {
  region.check_mapping();
  for (const auto& [offset, bytes] : extents) {
    if (bytes.empty()) continue;
    if constexpr (opcode == fabric::Opcode::write) {
      region.local->write(offset, bytes);
    } else {
      region.local->read(offset, bytes);
    }
  }
  region.check_mapping();
}

/// An asynchronous copy that is too long for the calling thread, and runs on a helper.
class LocalCopy final : public Task {
 public:
  /// The most work that an asynchronous call does before it returns, and that is done between looks at a cancellation.
  static constexpr std::uint64_t slice = 1_MiB;
  /// What one more extent costs, in bytes copied.
  static constexpr std::uint64_t cost_of_extent = 128;

  /// Takes each extent in turn. Returns false to stop.
  using Visitor = std::function<bool(const Extent&)>;

  /// `walk` owns its extents, which have been checked.
  LocalCopy(std::shared_ptr<OpenRegion> region, fabric::Opcode opcode, std::function<void(const Visitor&)> walk);

  /// Keeps pinned memory, and so its owner, until the copy has ended.
  void hold(ConstBytes bytes);

 private:
  /// What the task and its helper share.
  struct Job {
    enum class State : std::uint8_t { queued, running, over };

    void run();

    const OpenRegion* region =
        nullptr;  ///< Valid while it is running, because the task doesn't end before that is over.
    fabric::Opcode opcode{};
    std::function<void(const Visitor&)> walk;
    std::atomic<bool> stopping = false;

    std::mutex mutex;
    std::condition_variable changed;
    State state = State::queued;
    std::optional<Error> error;

    LocalCopy* task = nullptr;  ///< Until it ends. Under the client's lock.
  };

  void stop(const Error& why, Duration grace) override;
  void on_end() override;

  std::shared_ptr<OpenRegion> region_;
  std::shared_ptr<Job> job_ = std::make_shared<Job>();
  std::vector<Lease*> leases_;
};

}  // namespace longarm::detail
