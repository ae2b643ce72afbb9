#pragma once

#include <atomic>
#include <longarm/server.hpp>
#include <map>
#include <mutex>

namespace longarm::detail {

/// A server's methods. Thread-safe.
class Handlers {
  using Table = std::map<std::string, std::shared_ptr<const Server::Handler>, std::less<>>;

 public:
  void set(std::string_view method, Server::Handler handler);
  void clear();

  /// One thread's copy, which takes the lock only after a change.
  class View {
   public:
    explicit View(Handlers& handlers) : handlers_(handlers) {}
    /// Valid until the next call. Throws `unknown_method`, naming methods that exist.
    const Server::Handler& find(std::string_view method);

   private:
    [[gnu::noinline]] const Server::Handler& search(std::string_view method);

    Handlers& handlers_;
    Table table_;
    const Table::value_type* latest_ = nullptr;
    std::uint64_t edition_ = 0;
  };

 private:
  std::mutex mutex_;
  Table table_;
  std::atomic<std::uint64_t> edition_ = 0;
};

}  // namespace longarm::detail
