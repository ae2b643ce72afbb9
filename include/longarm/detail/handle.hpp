#pragma once
// How the public handles keep their client alive. Nothing here is part of the interface.

#include <cstddef>
#include <longarm/export.hpp>
#include <memory>
#include <utility>

namespace longarm::detail {

class Engine;
struct Internal;

/// A counted reference to a client's engine.
class LONGARM_API EngineRef {
 public:
  explicit EngineRef(Engine& engine) noexcept;
  EngineRef(const EngineRef& other) noexcept;
  EngineRef(EngineRef&& other) noexcept;
  EngineRef& operator=(EngineRef other) noexcept {
    swap(other);
    return *this;
  }
  ~EngineRef();

  void swap(EngineRef& other) noexcept { std::swap(engine_, other.engine_); }
  /// Throws `invalid_argument` if it has been moved from.
  [[nodiscard]] Engine& get() const {
    if (engine_ == nullptr) fail_empty();
    return *engine_;
  }

 private:
  [[noreturn]] static void fail_empty();

  Engine* engine_;
};

/// A part of a client, such as a connection, and the engine that must outlive it.
template <class Part>
class Handle {
 public:
  Handle(Engine& engine, std::shared_ptr<Part> part) : engine_(engine), part_(std::move(part)) {}
  Handle(const Handle&) = default;
  Handle(Handle&&) noexcept = default;
  Handle& operator=(Handle other) noexcept {  // Assigning member by member would drop the old engine first.
    engine_.swap(other.engine_);
    part_.swap(other.part_);
    return *this;
  }

  [[nodiscard]] Engine& engine() const { return engine_.get(); }
  [[nodiscard]] const std::shared_ptr<Part>& part() const {
    static_cast<void>(engine());
    return part_;
  }
  Part* operator->() const { return part().get(); }

 private:
  EngineRef engine_;
  std::shared_ptr<Part> part_;
};

/// While it lives, counts the references to one engine that this thread constructs within some object's bytes.
/// A callback's own handles are found this way: they must not keep alive the client that owns the callback.
class LONGARM_API HandleCounter {
 public:
  HandleCounter(const Engine* engine, const void* object, std::size_t size) noexcept;
  HandleCounter(const HandleCounter&) = delete;
  HandleCounter& operator=(const HandleCounter&) = delete;
  ~HandleCounter();

  [[nodiscard]] unsigned count() const { return count_; }

 private:
  friend class EngineRef;
  static void note(const EngineRef* made, const Engine* engine) noexcept;

  const Engine* engine_;
  const void* object_;
  std::size_t size_;
  HandleCounter* outer_;
  unsigned count_ = 0;
};

}  // namespace longarm::detail
