#include "client/task/helper_step.hpp"

#include <condition_variable>
#include "base/error.hpp"

namespace longarm::detail {

struct HelperStep::Job {
  enum class State : std::uint8_t { queued, running, over };

  void run() {
    std::unique_lock lock(mutex);
    if (state != State::queued) return;
    state = State::running;
    lock.unlock();

    std::optional<Error> failure;
    try {
      work(stopping);
    } catch (...) {
      failure = current_error("a background job");
    }

    lock.lock();
    error = failure;
    state = State::over;
    changed.notify_all();
  }

  Work work;
  OnDone on_done;  ///< Under the client's lock.
  std::atomic<bool> stopping = false;

  std::mutex mutex;
  std::condition_variable changed;
  State state = State::queued;
  std::optional<Error> error;
};

void HelperStep::start(ThreadPool& helpers, loop::EventLoop& loop, Work work, OnDone on_done) {
  const auto job = std::make_shared<Job>();
  job->work = std::move(work);
  job->on_done = std::move(on_done);
  helpers.run([job, mailbox = loop.mailbox()] {
    job->run();
    mailbox->post([job] {
      if (const OnDone done = std::exchange(job->on_done, nullptr)) done(job->error);
    });
  });
  job_ = job;
}

void HelperStep::ask_to_stop() { job_->stopping = true; }

std::optional<Error> HelperStep::stop(const Error& why) {
  const std::shared_ptr<Job> job = std::move(job_);
  if (!job || !std::exchange(job->on_done, nullptr)) return why;
  std::unique_lock lock(job->mutex);
  const bool finished = job->state == Job::State::over;
  job->stopping = true;
  job->changed.wait(lock, [&] { return job->state != Job::State::running; });
  job->state = Job::State::over;
  return finished ? job->error : why;
}

}  // namespace longarm::detail
