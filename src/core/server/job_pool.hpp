#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace longarm::detail {

/// Runs jobs in order of arrival, on threads that start when all the others are busy. Thread-safe.
/// A job doesn't throw. It is run and destroyed under no lock, and may finish or destroy its own pool.
class JobPool {
 public:
  using Ticket = std::uint64_t;

  JobPool(const char* thread_name, unsigned most_threads);
  JobPool(const JobPool&) = delete;
  JobPool& operator=(const JobPool&) = delete;
  ~JobPool() { finish(); }

  /// Takes the job, unless the pool has finished or can't start its first thread: then it returns 0.
  [[nodiscard]] Ticket try_run(std::function<void()>& job);
  /// Drops a job. Returns false if it has started already.
  bool withdraw(Ticket ticket);
  void withdraw_all();
  /// Takes no more jobs, and waits for those that it has. Called from a job, it waits only for the running ones that
  /// aren't in `finish` themselves.
  void finish();

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace longarm::detail
