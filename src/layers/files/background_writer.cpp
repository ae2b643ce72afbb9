#include "files/background_writer.hpp"

namespace longarm::cli {

BackgroundWriter::BackgroundWriter() : thread_([this](const std::stop_token& stop) { run(stop); }) {}

void BackgroundWriter::add(std::function<void()> write) {
  const std::lock_guard lock(mutex_);
  waiting_.push_back(std::move(write));
  changed_.notify_all();
}

std::size_t BackgroundWriter::backlog() {
  const std::lock_guard lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  return waiting_.size();
}

void BackgroundWriter::wait_until_at_most(std::size_t backlog) {
  std::unique_lock lock(mutex_);
  awaited_backlog_ = backlog;
  changed_.wait(lock, [&] { return failure_ || waiting_.size() <= backlog; });
  if (failure_) std::rethrow_exception(failure_);
}

void BackgroundWriter::run(const std::stop_token& stop) {
  try {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [&] { return !waiting_.empty(); }) && !stop.stop_requested()) {
      const std::function<void()> write = std::move(waiting_.front());
      lock.unlock();
      write();
      lock.lock();
      waiting_.pop_front();
      if (waiting_.size() <= awaited_backlog_) changed_.notify_all();
    }
  } catch (...) {
    const std::lock_guard lock(mutex_);
    failure_ = std::current_exception();
    changed_.notify_all();
  }
}

}  // namespace longarm::cli
