#pragma once
// What the command asks of the system for its own process.

#include <array>
#include <cstdint>
#include <string_view>

namespace longarm::cli {

/// Holds the numbers of closed standard streams, so that a message never lands in a socket or a region.
void reserve_standard_descriptors();

/// The first process of a container ignores every signal that it has no handler for. This makes those that should end
/// it do so. Elsewhere it does nothing.
void end_on_signals_in_a_container();

/// Ends the process as `signal` does by default. For signal handlers.
[[noreturn]] void die_of(int signal);

/// Raises the soft limits on descriptors and locked memory to the hard ones.
void raise_resource_limits();

/// On the calling thread.
void unblock_signal(int signal);

/// Tells systemd, if it started this process and is listening.
void notify_service_manager(std::string_view state);

/// While it lives, SIGINT, SIGTERM and SIGHUP are only noted. One that came ends the process when this is destroyed.
class DeferredSignals {
 public:
  DeferredSignals();
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;
  ~DeferredSignals();

  /// Throws `cancelled` if one has come.
  static void check();

 private:
  std::array<void (*)(int), 3> earlier_{};
};

}  // namespace longarm::cli
