#pragma once

#include "queues/shared_queues.hpp"

namespace longarm::detail {

/// The keys that one client lends to calls on one device. It grows to the calls in flight, up to a cap.
class KeyPool {
 public:
  struct Window {
    memory::ResourceCounter::Token counted;
    std::unique_ptr<fabric::Window> window;
  };

  KeyPool(queues::SharedQueues& shared_queues, std::size_t max_keys) : shared_queues_(shared_queues), cap_(max_keys) {
    if (has_windows()) cap_ = std::min<std::uint64_t>(cap_, shared_queues.domain().capabilities().max_mw);
  }

  [[nodiscard]] bool has_windows() const { return shared_queues_.domain().capabilities().max_mw > 0; }
  [[nodiscard]] std::size_t lent() const { return lent_; }

  /// A call that is alone always gets its keys, so that none waits for ever.
  [[nodiscard]] bool has_room(std::size_t count) const { return lent_ == 0 || lent_ + count <= cap_; }
  void lend(std::size_t count) { lent_ += count; }
  void take_back(std::size_t count, bool wake_waiters) {
    lent_ -= count;
    if (wake_waiters) shared_queues_.released(queues::Resource::keys);
  }

  /// Holds no window at the cap, or if the device has none left.
  Window take_window() {
    if (idle_.empty()) {
      memory::ResourceCounter::Token counted = lent_ < cap_ ? shared_queues_.domain().windows().try_take() : nullptr;
      if (!counted) return {};
      return {std::move(counted), shared_queues_.domain().device().create_window()};
    }
    Window window = std::move(idle_.back());
    idle_.pop_back();
    return window;
  }
  /// Only one that is known to be unbound.
  void give_back(Window window) { idle_.push_back(std::move(window)); }

 private:
  queues::SharedQueues& shared_queues_;
  std::size_t cap_;
  std::size_t lent_ = 0;
  std::vector<Window> idle_;
};

}  // namespace longarm::detail
