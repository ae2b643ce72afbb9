#pragma once

#include <array>
#include <cstddef>
#include <new>
#include <utility>

namespace longarm::detail {

/// The memory of tasks, in two sizes. It is kept for reuse, so that starting an operation allocates nothing.
class TaskSlots {
 public:
  static constexpr std::size_t small = 320;
  static constexpr std::size_t large = 2048;

  TaskSlots() = default;
  TaskSlots(const TaskSlots&) = delete;
  TaskSlots& operator=(const TaskSlots&) = delete;
  ~TaskSlots() {
    for (Free* slot : free_) {
      while (slot != nullptr) operator delete(std::exchange(slot, slot->next));
    }
  }

  void* take(bool is_large) {
    Free*& top = free_[is_large ? 1 : 0];
    if (top == nullptr) [[unlikely]] {
      return operator new(is_large ? large : small);
    }
    --kept_;
    return std::exchange(top, top->next);
  }
  void give_back(void* slot, bool is_large) {
    if (kept_ == most_kept) [[unlikely]] {
      return operator delete(slot);
    }
    ++kept_;
    Free*& top = free_[is_large ? 1 : 0];
    top = new (slot) Free{top};
  }

 private:
  static constexpr std::size_t most_kept = 16384;
  struct Free {
    Free* next;
  };

  std::array<Free*, 2> free_{};
  std::size_t kept_ = 0;
};

}  // namespace longarm::detail
