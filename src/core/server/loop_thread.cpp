#include "server/loop_thread.hpp"

#include <future>

#include "base/log.hpp"
#include "base/thread_pool.hpp"
#include "server/reclaimer.hpp"

namespace longarm::detail {
namespace {

constexpr auto longest_finish = 100ms;

thread_local loop::EventLoop* running_loop = nullptr;

}  // namespace

LoopThread::LoopThread(loop::EventLoop& loop, const char* name, std::function<bool()> unfinished) : loop_(loop) {
  thread_ = start_thread(name, [this, unfinished = std::move(unfinished)] {
    running_loop = &loop_;
    const Reclaimer::Scope never_frees;
    while (!stopping_) turn(never);
    const TimePoint limit = Clock::now() + longest_finish;
    while (unfinished && unfinished() && Clock::now() < limit) turn(limit);
  });
}

void LoopThread::turn(TimePoint limit) noexcept {
  try {
    loop_.turn(limit);
  } catch (const std::exception& error) {
    log(LogLevel::error, "a server thread carries on after a fault: {}", error.what());
    std::this_thread::sleep_for(10ms);  // In case it repeats.
  }
}

LoopThread::~LoopThread() {
  loop_.mailbox()->post([this] { stopping_ = true; });
  thread_.join();
}

loop::EventLoop* LoopThread::current() { return running_loop; }

void LoopThread::run(const std::function<void()>& step) const {
  const auto task = std::make_shared<std::packaged_task<void()>>(step);
  std::future<void> done = task->get_future();
  if (loop_.mailbox()->post([task] { (*task)(); })) done.get();
}

}  // namespace longarm::detail
