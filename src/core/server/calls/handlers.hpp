#pragma once

#include <atomic>
#include <longarm/server.hpp>
#include <map>
#include <mutex>

#include "server/reclaimer.hpp"
#include "server/rights/policy.hpp"

namespace longarm::detail {

struct Method {
  Server::Handler handler;
  ThreadPool* pool = nullptr;  ///< Where it runs. With none, on the thread of the call's connection.
  bool places_input = false;
  std::string region{};  ///< These two are as in `HandlerOptions`.
  Access access = Access::read_write;
};

/// A server's methods. Thread-safe.
class Handlers {
  using Table = std::map<std::string, std::shared_ptr<const Method>, std::less<>>;

 public:
  void set(std::string_view name, Method method);
  void clear();

  /// One thread's copy, which takes the lock only after a change.
  class View {
   public:
    View(Handlers& handlers, Reclaimer& reclaimer) : handlers_(handlers), reclaimer_(reclaimer) {}
    View(const View&) = delete;
    View& operator=(const View&) = delete;
    ~View() { reclaimer_.drop(std::move(table_)); }

    /// Valid until the next call. Throws `unknown_method`, naming methods that the tenant may call.
    const std::shared_ptr<const Method>& find(std::string_view method, const Tenant& tenant);
    /// A method that doesn't exist is refused like one that belongs to a hidden region, unless the tenant knows its
    /// name.
    bool allows(std::string_view method, const Tenant& tenant);
    /// Throws `access_denied`, for a method that isn't allowed.
    [[noreturn]] void refuse(std::string_view method, const Tenant& tenant) const;

   private:
    void catch_up();
    const std::shared_ptr<const Method>& search(std::string_view method, const Tenant& tenant);

    Handlers& handlers_;
    Reclaimer& reclaimer_;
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
