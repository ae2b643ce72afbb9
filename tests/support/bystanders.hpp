#pragma once

#include <atomic>
#include <thread>

#include "support/checks.hpp"

namespace longarm::test {

/// Threads that read, write and call through a shared client, on a server of their own, and check what they get.
class Bystanders {
 public:
  Bystanders(const Client& client, const ServerOptions& options, unsigned count);
  Bystanders(const Bystanders&) = delete;
  Bystanders& operator=(const Bystanders&) = delete;
  ~Bystanders();

 private:
  void work(const Connection& connection, const RemoteRegion& region, unsigned index) const;

  Server server_;
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace longarm::test
