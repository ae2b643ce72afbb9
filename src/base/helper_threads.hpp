#pragma once

#include <functional>
#include <memory>
#include <thread>

namespace longarm {

/// Starts a thread that has a name and takes none of the program's signals. Throws `host_limit`.
std::thread start_thread(const char* name, std::function<void()> body);

/// Runs set-up steps that can block. Thread-safe.
///
/// There is no thread until the first job, and more start while all are busy, so that one dead host
/// doesn't hold up the others. A job owns all that it uses, and doesn't throw: the destructor drops jobs
/// that haven't started, and after a moment leaves a blocked one to finish by itself.
class HelperThreads {
 public:
  HelperThreads();
  HelperThreads(const HelperThreads&) = delete;
  HelperThreads& operator=(const HelperThreads&) = delete;
  ~HelperThreads();

  void run(std::function<void()> job);

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace longarm
