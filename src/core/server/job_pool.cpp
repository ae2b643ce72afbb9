#include "server/job_pool.hpp"

#include <condition_variable>
#include <map>
#include <mutex>
#include <vector>

#include "base/error.hpp"
#include "base/helper_threads.hpp"
#include "base/log.hpp"

namespace longarm::detail {
namespace {

thread_local const void* pool_of_this_thread = nullptr;

}  // namespace

struct JobPool::Shared {
  using Jobs = std::map<Ticket, std::function<void()>>;

  const char* thread_name = nullptr;
  unsigned most_threads = 0;
  std::mutex mutex;
  std::condition_variable job_added;
  std::condition_variable job_ended;
  Jobs jobs;
  Ticket last_ticket = 0;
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

JobPool::JobPool(const char* thread_name, unsigned most_threads) : shared_(std::make_shared<Shared>()) {
  shared_->thread_name = thread_name;
  shared_->most_threads = most_threads;
}

JobPool::Ticket JobPool::try_run(std::function<void()>& job) {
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
  pool.jobs[++pool.last_ticket].swap(job);
  pool.job_added.notify_one();
  return pool.last_ticket;
}

bool JobPool::withdraw(Ticket ticket) {
  Shared::Jobs::node_type dropped;
  const std::lock_guard lock(shared_->mutex);
  dropped = shared_->jobs.extract(ticket);
  shared_->job_ended.notify_all();
  return !dropped.empty();
}

void JobPool::withdraw_all() {
  Shared::Jobs dropped;
  const std::lock_guard lock(shared_->mutex);
  dropped.swap(shared_->jobs);
  shared_->job_ended.notify_all();
}

void JobPool::finish() {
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

}  // namespace longarm::detail
