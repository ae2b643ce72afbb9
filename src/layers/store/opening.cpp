// Waits for a store's first server.

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "store/core.hpp"

namespace longarm::store {
namespace {

class Opening final : public StateMachine {
 public:
  Opening(std::shared_ptr<Core> core, std::string location)
      : core_(std::move(core)), location_(std::move(location)), promise_(core_->client, {Duration::max()}) {}

  Operation<void> start() {
    Operation<void> operation = promise_.operation([self = shared_from_this(), this] {
      const std::lock_guard lock(mutex_);
      finish();
    });
    wake();
    return operation;
  }

 private:
  void advance() override {
    if (finished_) return;
    try {
      const bool look_again = !pause_.running();
      std::optional<Operation<void>> change = core_->membership->await_first_server(look_again);
      if (!change) {
        promise_.set_value();
        return finish();
      }
      change_.start(std::move(*change), waker());
      const Duration timeout = core_->client.options().timeout;
      const TimePoint now = Clock::now();
      if (now >= deadline_after(started_, timeout)) {
        fail(Errc::timed_out, "timed out after {} opening store {}: {}", format_duration(timeout), quote(location_),
             core_->membership->obstacle().what());
      }
      if (now - started_ > 1s && !std::exchange(said_so_, true)) {
        log(LogLevel::info, "waiting for {}: {}", location_, core_->membership->obstacle().what());
      }
      if (look_again) pause_.set(core_->client, std::min<Duration>(timeout, 100ms), waker());
    } catch (const Error& error) {
      promise_.set_error(error);
      finish();
    }
  }

  void finish() {
    finished_ = true;
    change_.give_up();
    pause_.stop();
  }

  const std::shared_ptr<Core> core_;
  const std::string location_;
  const Promise<void> promise_;
  const TimePoint started_ = Clock::now();
  Step<void> change_;
  WakeTimer pause_;
  bool said_so_ = false;
  bool finished_ = false;
};

}  // namespace

Operation<void> await_store(const std::shared_ptr<Core>& core, std::string location) {
  return std::make_shared<Opening>(core, std::move(location))->start();
}

}  // namespace longarm::store
