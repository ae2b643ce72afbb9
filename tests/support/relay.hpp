#pragma once
// Plain TCP on loopback, for tests that stand between a client and a server.

#include <atomic>
#include <functional>
#include <longarm/bytes.hpp>
#include <mutex>
#include <thread>

#include "base/descriptor.hpp"
#include "base/socket_address.hpp"

namespace longarm::test {

SocketAddress numeric_address(const std::string& text);
/// A blocking socket, or none if the connection is refused.
Descriptor dial(const std::string& address);
/// False if the peer has gone.
bool send_all(const Descriptor& socket, ConstBytes bytes);

/// Passes connections on to a server, and counts the bytes of both directions together.
class Relay {
 public:
  /// When exactly `trip_at` bytes have passed and more are waiting, `on_trip` runs, on the relay's thread.
  explicit Relay(std::string target, std::uint64_t trip_at = UINT64_MAX, std::function<void()> on_trip = {},
                 const std::string& host = "127.0.0.1");

  [[nodiscard]] const std::string& address() const { return address_; }
  /// While it is held, bytes wait in it. A client's leaving is never passed on once it has been held.
  void hold(bool held) {
    held_ = held;
    was_held_ = true;
  }
  /// It pauses for this long before each 64 KiB.
  void slow_down(std::chrono::milliseconds pause) { pause_ = pause; }
  /// Lets `edit` see and change each piece that passes from now on. It runs on the relay's thread.
  void edit_with(std::function<void(std::string& piece, bool upstream)> edit) {
    const std::lock_guard lock(mutex_);
    edit_ = std::move(edit);
  }
  [[nodiscard]] bool tripped() const { return tripped_; }
  /// The count each time that the direction changed: on a quiet connection, the end of each step.
  [[nodiscard]] std::vector<std::uint64_t> turns() const;
  /// The first few kilobytes that passed.
  [[nodiscard]] std::string overheard() const;

 private:
  struct Side {
    Descriptor socket;
    std::string unsent{};
  };

  void run(const std::stop_token& stop);
  bool pass(Side& from, Side& to, bool upstream);

  std::string target_;
  std::uint64_t trip_at_;
  std::function<void()> on_trip_;
  Descriptor listener_;
  std::string address_;
  std::atomic<bool> tripped_ = false;
  std::atomic<bool> held_ = false;
  std::atomic<bool> was_held_ = false;
  std::atomic<std::chrono::milliseconds> pause_{};
  std::uint64_t passed_ = 0;
  bool upstream_ = true;
  mutable std::mutex mutex_;
  std::vector<std::uint64_t> turns_;
  std::string overheard_;
  std::function<void(std::string&, bool)> edit_;
  std::jthread thread_;
};

}  // namespace longarm::test
