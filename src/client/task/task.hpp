#pragma once

#include <longarm/operation.hpp>
#include <optional>

#include "base/intrusive_list.hpp"

namespace longarm::detail {

/// The state behind an Operation. While it runs, it is in the list of whatever it waits for.
/// Its Operation owns it, or the engine once it is detached; either destroys it only after it has ended.
class Task : public ListHook {
 public:
  explicit Task(Engine& engine) : engine_(engine) {}
  virtual ~Task() = default;

  /// Ends it with `why`, as soon as nothing can touch its memory any more.
  virtual void give_up(const Error& why) { fail(why); }

  /// Ends it, with the error that is set, if any. Its callback runs later.
  inline void end();
  void fail(const Error& why);
  [[nodiscard]] bool ended() const { return ended_; }
  [[nodiscard]] Engine& engine() const { return engine_; }

  std::optional<Error> error;

 protected:
  /// Lets go of the program's memory, and of what others wait for.
  virtual void on_end() {}

 private:
  friend class Engine;

  Engine& engine_;
  bool ended_ = false;
  bool detached_ = false;
  bool large_ = false;
  std::uint64_t round_ = 0;
  Callback callback_;
};

}  // namespace longarm::detail
