#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

namespace longarm::registry {

/// Calls `renew` on a thread of its own at each renewal interval, and logs when that starts and stops throwing.
class Renewer {
 public:
  Renewer(std::string service, std::function<void()> renew);
  Renewer(const Renewer&) = delete;
  Renewer& operator=(const Renewer&) = delete;
  ~Renewer();

 private:
  void run();

  std::string service_;
  std::function<void()> renew_;
  std::mutex mutex_;
  std::condition_variable woken_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace longarm::registry
