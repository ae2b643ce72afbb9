#pragma once
// What the command asks of the system for its own process.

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

/// How much more memory may be pinned, after leaving the library room for its own.
std::uint64_t spare_locked_memory();

/// Tells systemd, if it started this process and is listening.
void notify_service_manager(std::string_view state);

}  // namespace longarm::cli
