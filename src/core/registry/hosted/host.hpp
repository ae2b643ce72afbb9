#pragma once

#include <longarm/call.hpp>
#include <longarm/status.hpp>
#include <mutex>
#include <optional>

#include "base/ticker.hpp"
#include "registry/hosted/table.hpp"

namespace longarm::registry::hosted {

/// The registry that a server hosts. Thread-safe, but for `start` and `stop`.
class Host {
 public:
  /// Throws `access_denied` for a name that the caller may not take.
  using CheckName = std::function<void(std::string_view name)>;

  explicit Host(std::uint64_t server_id) : table_(server_id, LeaseClock::now()) {}

  /// Call it once the server has its ports, so that any earlier host at its address has gone.
  void start();
  void stop();

  void answer_register(Call call, const CheckName& check_name);
  void answer_services(Call call);
  void describe(ServerStatus& status) const;

 private:
  struct Held {
    Call call;
    LeaseTime until;
  };

  struct Answer {
    Call call;
    Summary summary;
    std::shared_ptr<const std::string> records;
  };

  /// Sends its answers when it is destroyed, which is after the lock has been released.
  struct Answers : std::vector<Answer> {
    Answers() = default;
    Answers(const Answers&) = delete;
    Answers& operator=(const Answers&) = delete;
    ~Answers();
  };

  void answer_watchers(std::string_view key, Position before, LeaseTime now, Answers& answers);
  Duration tick();

  mutable std::mutex mutex_;
  Table table_;

  std::multimap<std::string, Held, std::less<>> held_;  // By prefix.
  LeaseTime last_tick_;
  LeaseTime no_expiry_before_;
  std::optional<Ticker> ticker_;
};

}  // namespace longarm::registry::hosted
