#include "cli/background_writer.hpp"

namespace longarm::cli {

BackgroundWriter::BackgroundWriter(const OutputFile& file)
    : thread_([this, &file](const std::stop_token& stop) { run(file, stop); }) {}

void BackgroundWriter::wait_for_room(std::size_t capacity) {
  std::unique_lock lock(mutex_);
  wait_until_at_most(waiting_.size() < capacity ? capacity : capacity / 2, lock);
}

void BackgroundWriter::finish() {
  std::unique_lock lock(mutex_);
  wait_until_at_most(0, lock);
}

void BackgroundWriter::add(ConstBytes piece) {
  const std::lock_guard lock(mutex_);
  waiting_.push_back(piece);
  changed_.notify_all();
}

void BackgroundWriter::wait_until_at_most(std::size_t count, std::unique_lock<std::mutex>& lock) {
  awaited_count_ = count;
  changed_.wait(lock, [&] { return failure_ || waiting_.size() <= count; });
  if (failure_) std::rethrow_exception(failure_);
}

void BackgroundWriter::run(const OutputFile& file, const std::stop_token& stop) {
  try {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [&] { return !waiting_.empty(); }) && !stop.stop_requested()) {
      const ConstBytes piece = waiting_.front();
      lock.unlock();
      file.write(piece);
      lock.lock();
      waiting_.pop_front();
      if (waiting_.size() <= awaited_count_) changed_.notify_all();
    }
  } catch (...) {
    const std::lock_guard lock(mutex_);
    failure_ = std::current_exception();
    changed_.notify_all();
  }
}

}  // namespace longarm::cli
