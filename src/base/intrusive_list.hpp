#pragma once

namespace longarm {

/// Lets an object be in one IntrusiveList at a time. It leaves the list when it is destroyed.
class ListHook {
 public:
  ListHook() = default;
  ListHook(const ListHook&) = delete;
  ListHook& operator=(const ListHook&) = delete;
  ~ListHook() { unlink(); }

  [[nodiscard]] bool linked() const { return next_ != nullptr; }
  void unlink() {
    if (next_ == nullptr) return;
    previous_->next_ = next_;
    next_->previous_ = previous_;
    next_ = nullptr;
  }

 private:
  template <class>
  friend class IntrusiveList;

  ListHook* previous_ = nullptr;
  ListHook* next_ = nullptr;
};

/// A list that neither owns its elements nor allocates.
template <class T>
class IntrusiveList {
 public:
  /// The element that it is at may leave the list; no other may.
  class Iterator {
   public:
    explicit Iterator(ListHook* at) : at_(at), next_(at->next_) {}
    T& operator*() const { return static_cast<T&>(*at_); }
    Iterator& operator++() { return *this = Iterator(next_); }
    bool operator==(const Iterator& other) const { return at_ == other.at_; }

   private:
    ListHook* at_;
    ListHook* next_;
  };

  IntrusiveList() { ends_.previous_ = ends_.next_ = &ends_; }
  ~IntrusiveList() {
    while (!empty()) pop_front();
  }

  [[nodiscard]] bool empty() const { return ends_.next_ == &ends_; }
  [[nodiscard]] T& front() const { return static_cast<T&>(*ends_.next_); }
  [[nodiscard]] T& back() const { return static_cast<T&>(*ends_.previous_); }
  [[nodiscard]] Iterator begin() const { return Iterator(ends_.next_); }
  [[nodiscard]] Iterator end() const { return Iterator(&ends_); }

  /// Takes the element out of any list that it is in.
  void push_back(T& element) {
    ListHook& hook = element;
    hook.unlink();
    hook.previous_ = ends_.previous_;
    hook.next_ = &ends_;
    ends_.previous_->next_ = &hook;
    ends_.previous_ = &hook;
  }

  T& pop_front() {
    T& first = front();
    ends_.next_->unlink();
    return first;
  }
  T& pop_back() {
    T& last = back();
    ends_.previous_->unlink();
    return last;
  }

 private:
  mutable ListHook ends_;
};

}  // namespace longarm
