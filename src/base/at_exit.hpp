#pragma once

#include <utility>

namespace longarm {

/// Runs a function, which doesn't throw, when its scope ends.
template <class Function>
class [[nodiscard]] AtExit {
 public:
  explicit AtExit(Function function) : function_(std::move(function)) {}
  AtExit(const AtExit&) = delete;
  AtExit& operator=(const AtExit&) = delete;
  ~AtExit() { function_(); }

 private:
  Function function_;
};

}  // namespace longarm
