#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "cli/output_file.hpp"

namespace longarm::cli {

/// Writes pieces to a file in order, on a thread of its own, while the next ones are fetched.
class BackgroundWriter {
 public:
  explicit BackgroundWriter(const OutputFile& file);

  // Both throw what writing threw.
  /// Returns when fewer than `capacity` pieces are unwritten. If it has to wait, it waits until half are written,
  /// so that fetching goes in bursts: both ends spin for a while after each, on cores that the writer needs.
  void wait_for_room(std::size_t capacity);
  void finish();

  void add(ConstBytes piece);

 private:
  void wait_until_at_most(std::size_t count, std::unique_lock<std::mutex>& lock);
  void run(const OutputFile& file, const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<ConstBytes> waiting_;
  std::size_t awaited_count_ = 0;
  std::exception_ptr failure_;
  std::jthread thread_;
};

}  // namespace longarm::cli
