#pragma once

#include <cstdint>
#include <memory>

namespace longarm::fabric::tcp {

/// A queue of plain values that holds no memory until it is used.
/// An element keeps its position, a counter that may wrap, for as long as it is queued.
template <class T>
class Fifo {
 public:
  [[nodiscard]] bool empty() const { return head_ == tail_; }
  [[nodiscard]] std::uint32_t size() const { return tail_ - head_; }
  /// The position of the oldest element, and the one that the next will get.
  [[nodiscard]] std::uint32_t head() const { return head_; }
  [[nodiscard]] std::uint32_t tail() const { return tail_; }

  T& operator[](std::uint32_t position) const { return slots_[position & (capacity_ - 1)]; }
  [[nodiscard]] T& front() const { return (*this)[head_]; }
  [[nodiscard]] T& back() const { return (*this)[tail_ - 1]; }

  void push(const T& value) {
    if (size() == capacity_) grow();
    (*this)[tail_++] = value;
  }
  void pop() { ++head_; }
  void pop_until(std::uint32_t position) { head_ = position; }
  /// Drops the elements from `position` on.
  void truncate(std::uint32_t position) { tail_ = position; }

  /// Gives the memory back, if the queue is empty.
  void trim() {
    if (!empty()) return;
    slots_.reset();
    capacity_ = 0;
  }

 private:
  void grow() {
    const std::uint32_t capacity = capacity_ == 0 ? 4 : 2 * capacity_;
    auto slots = std::make_unique<T[]>(capacity);
    for (std::uint32_t at = head_; at != tail_; ++at) slots[at & (capacity - 1)] = (*this)[at];
    slots_ = std::move(slots);
    capacity_ = capacity;
  }

  std::unique_ptr<T[]> slots_;
  std::uint32_t capacity_ = 0;  // 0 or a power of two.
  std::uint32_t head_ = 0;
  std::uint32_t tail_ = 0;
};

}  // namespace longarm::fabric::tcp
