#include "server/loop_thread.hpp"

#include <future>

#include "base/helper_threads.hpp"
#include "base/log.hpp"
#include "server/reclaimer.hpp"

namespace longarm::detail {
namespace {

thread_local const loop::EventLoop* running_loop = nullptr;

}  // namespace

LoopThread::LoopThread(loop::EventLoop& loop, const char* name) : loop_(loop) {
  thread_ = start_thread(name, [this] {
    running_loop = &loop_;
    const Reclaimer::Scope never_frees;
    while (!stopping_) {
      try {
        loop_.turn();
      } catch (const std::exception& error) {
        log(LogLevel::error, "a server thread carries on after a fault: {}", error.what());
        std::this_thread::sleep_for(std::chrono::milliseconds(10));  // In case it repeats.
      }
    }
  });
}

LoopThread::~LoopThread() {
  loop_.mailbox()->post([this] { stopping_ = true; });
  thread_.join();
}

const loop::EventLoop* LoopThread::current() { return running_loop; }

void LoopThread::run(const std::function<void()>& step) const {
  const auto task = std::make_shared<std::packaged_task<void()>>(step);
  std::future<void> done = task->get_future();
  if (loop_.mailbox()->post([task] { (*task)(); })) done.get();
}

}  // namespace longarm::detail
