#pragma once

#include <utility>

namespace longarm::detail {

class Pending;
class Task;

/// The library's own way into its public handles.
struct Internal {
  template <class Handle, class... Parts>
  static Handle make(Parts&&... parts) {
    return Handle(std::forward<Parts>(parts)...);
  }

  static auto& pin(auto& buffer) { return buffer.pin_; }
  static auto& memory(auto& region) { return region.memory_; }
  static auto& core(auto& context) { return context.core_; }
  static auto& engine(auto& handle) { return handle.engine_; }
  static auto& handle(auto& object) { return object.handle_; }
  static auto& task(auto& pending) { return pending.task(); }
  static Task* task_or_null(const auto& pending) { return pending.task_; }
  /// Takes the task out of an operation. The caller has another reference to the engine.
  static Task& release(Pending& pending);
};

}  // namespace longarm::detail
