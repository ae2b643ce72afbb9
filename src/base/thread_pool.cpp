#include "base/thread_pool.hpp"

#include <condition_variable>
#include <map>
#include <mutex>
#include <vector>

#include <csignal>
#include <longarm/bytes.hpp>
#include "base/error.hpp"
#include "base/log.hpp"

namespace longarm {
namespace {

thread_local const void* pool_of_this_thread = nullptr;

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

struct ThreadPool::Shared {
  using Jobs = std::map<JobId, std::function<void()>>;

  const char* thread_name = nullptr;
  unsigned most_threads = 0;
  std::mutex mutex;
  std::condition_variable job_added;
  std::condition_variable job_ended;
  Jobs jobs;
  JobId last_id = 0;
  std::vector<std::thread> threads;
  std::size_t running = 0;
  std::size_t running_finish = 0;  // The running jobs that are inside `finish`.
  bool finished = false;

  void work() {
    pool_of_this_thread = this;
    std::unique_lock lock(mutex);
    while (true) {
      job_added.wait(lock, [&] { return finished || !jobs.empty(); });
      if (jobs.empty()) return;
      Jobs::node_type job = jobs.extract(jobs.begin());
      ++running;
      lock.unlock();
      job.mapped()();
      job = {};
      lock.lock();
      --running;
      job_ended.notify_all();
    }
  }
};

ThreadPool::ThreadPool(const char* thread_name, unsigned most_threads, Ending ending)
    : shared_(std::make_shared<Shared>()), ending_(ending) {
  shared_->thread_name = thread_name;
  shared_->most_threads = most_threads;
}

ThreadPool::~ThreadPool() {
  if (ending_ == Ending::abandon) {
    withdraw_all();
    std::unique_lock lock(shared_->mutex);
    if (!shared_->job_ended.wait_for(lock, 500ms, [&] { return shared_->running == 0; })) {
      shared_->finished = true;
      shared_->job_added.notify_all();
      for (std::thread& thread : shared_->threads) thread.detach();
      return;
    }
  }
  finish();
}

void ThreadPool::run(std::function<void()> job) {
  if (try_run(job) == 0) fail(Errc::host_limit, "cannot start a thread; raise `ulimit -u` or TasksMax=");
}

ThreadPool::JobId ThreadPool::try_run(std::function<void()>& job) {
  Shared& pool = *shared_;
  const std::lock_guard lock(pool.mutex);
  if (pool.finished) return 0;
  if (pool.running + pool.jobs.size() >= pool.threads.size() && pool.threads.size() < pool.most_threads) {
    try {
      pool.threads.reserve(pool.threads.size() + 1);
      pool.threads.push_back(start_thread(pool.thread_name, [shared = shared_] { shared->work(); }));
    } catch (const Error& error) {
      log(LogLevel::warning, "staying at {} {} threads: {}", pool.threads.size(), pool.thread_name, error.what());
      if (pool.threads.empty()) return 0;
    }
  }
  pool.jobs[++pool.last_id].swap(job);
  pool.job_added.notify_one();
  return pool.last_id;
}

bool ThreadPool::withdraw(JobId id) {
  Shared::Jobs::node_type dropped;
  const std::lock_guard lock(shared_->mutex);
  dropped = shared_->jobs.extract(id);
  shared_->job_ended.notify_all();
  return !dropped.empty();
}

void ThreadPool::withdraw_all() {
  Shared::Jobs dropped;
  const std::lock_guard lock(shared_->mutex);
  dropped.swap(shared_->jobs);
  shared_->job_ended.notify_all();
}

void ThreadPool::finish() {
  Shared& pool = *shared_;
  const bool from_job = pool_of_this_thread == &pool;
  std::unique_lock lock(pool.mutex);
  pool.finished = true;
  pool.job_added.notify_all();
  if (from_job) {
    ++pool.running_finish;
    pool.job_ended.notify_all();
    pool.job_ended.wait(lock, [&] { return pool.running == pool.running_finish; });
    --pool.running_finish;
  } else {
    pool.job_ended.wait(lock, [&] { return pool.running == 0 && pool.jobs.empty(); });
  }
  std::vector<std::thread> threads;
  threads.swap(pool.threads);
  lock.unlock();
  for (std::thread& thread : threads) from_job ? thread.detach() : thread.join();
}

}  // namespace longarm
