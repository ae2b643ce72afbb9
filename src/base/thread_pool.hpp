#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <thread>

namespace longarm {

/// Starts a thread that has a name and takes none of the program's signals. Throws `host_limit`.
std::thread start_thread(const char* name, std::function<void()> body);

/// Runs jobs in order of arrival, on threads that start when all the others are busy. Thread-safe.
/// A job doesn't throw. It is run and destroyed under no lock, and may finish or destroy its own pool.
class ThreadPool {
 public:
  using JobId = std::uint64_t;

  /// What the destructor does.
  enum class Ending : bool {
    finish,
    /// For jobs that own all they use and may block for long, as on DNS. It drops those that haven't started, and after
    /// a moment leaves the running ones to end by themselves.
    abandon,
  };

  explicit ThreadPool(const char* thread_name = "longarm-helper", unsigned most_threads = 16,
                      Ending ending = Ending::abandon);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  /// Takes the job, unless the pool has finished or can't start its first thread: then it returns 0.
  [[nodiscard]] JobId try_run(std::function<void()>& job);
  /// As `try_run`, but it throws `host_limit`.
  void run(std::function<void()> job);
  /// Drops a job. Returns false if it has started already.
  bool withdraw(JobId id);
  void withdraw_all();
  /// Takes no more jobs, and waits for those that it has. Called from a job, it waits only for the running ones that
  /// aren't in `finish` themselves.
  void finish();

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
  Ending ending_;
};

}  // namespace longarm
