#include "base/helper_threads.hpp"

#include <pthread.h>

#include <condition_variable>
#include <csignal>
#include <deque>
#include <mutex>
#include <vector>

#include "base/error.hpp"
#include "base/log.hpp"

namespace longarm {
namespace {

/// A new thread inherits its creator's signal mask.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    if (const int code = pthread_sigmask(SIG_SETMASK, &all, &before_)) throw errno_error("block signals", code);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() {
    if (pthread_sigmask(SIG_SETMASK, &before_, nullptr) != 0) log(LogLevel::error, "cannot unblock signals");
  }

 private:
  sigset_t before_{};
};

}  // namespace

std::thread start_thread(const char* name, std::function<void()> body) {
  const SignalsBlocked blocked;
  try {
    return std::thread([name, run = std::move(body)] {
      if (pthread_setname_np(pthread_self(), name) != 0) log(LogLevel::debug, "cannot name thread {}", name);
      run();
    });
  } catch (const std::system_error& error) {
    fail(Errc::host_limit, "cannot start a thread: {}; raise `ulimit -u` or TasksMax=", error.what());
  }
}

struct HelperThreads::Shared {
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::function<void()>> jobs;
  std::vector<std::thread> threads;
  std::size_t busy = 0;
  bool stopping = false;

  void work() {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [&] { return stopping || !jobs.empty(); });
      if (stopping) return;
      std::function<void()> job = std::move(jobs.front());
      jobs.pop_front();
      ++busy;
      lock.unlock();
      job();
      job = nullptr;
      lock.lock();
      --busy;
      if (stopping) changed.notify_all();
    }
  }
};

HelperThreads::HelperThreads() : shared_(std::make_shared<Shared>()) {}

HelperThreads::~HelperThreads() {
  std::deque<std::function<void()>> dropped;
  std::unique_lock lock(shared_->mutex);
  shared_->stopping = true;
  dropped.swap(shared_->jobs);
  shared_->changed.notify_all();
  const bool idle = shared_->changed.wait_for(lock, std::chrono::milliseconds(500), [&] { return shared_->busy == 0; });
  lock.unlock();
  for (std::thread& thread : shared_->threads) idle ? thread.join() : thread.detach();
}

void HelperThreads::run(std::function<void()> job) {
  constexpr std::size_t most_threads = 16;
  const std::lock_guard lock(shared_->mutex);
  if (shared_->busy + shared_->jobs.size() >= shared_->threads.size() && shared_->threads.size() < most_threads) {
    try {
      shared_->threads.reserve(shared_->threads.size() + 1);
      shared_->threads.push_back(start_thread("longarm-helper", [shared = shared_] { shared->work(); }));
    } catch (const Error&) {
      if (shared_->threads.empty()) throw;
    }
  }
  shared_->jobs.push_back(std::move(job));
  shared_->changed.notify_one();
}

}  // namespace longarm
