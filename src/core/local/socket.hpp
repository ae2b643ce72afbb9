#pragma once
// What both ends of the `local` transport share: the Unix socket, and the layout of the status page.

#include <cstdint>
#include <longarm/bytes.hpp>
#include <optional>

#include "base/descriptor.hpp"
#include "base/file_stamp.hpp"

namespace longarm::local {

// The status page starts with a robust futex word, which holds a thread's ID while the server runs.
// From its second page on, each slot holds the ID of a region while that region is live.
inline constexpr std::size_t status_page_size = 4_MiB;
inline constexpr std::size_t first_slot_offset = 4096;
inline constexpr std::size_t status_slots = (status_page_size - first_slot_offset) / sizeof(std::uint64_t);

/// Equal in two processes if they share a running kernel and a network namespace, and so these sockets. 0 if unknown.
std::uint64_t host_identity();

/// The sockets are non-blocking, and live in the abstract namespace under a name made from a random number.
Descriptor listen_locally(std::uint64_t name);

/// Connects and presents a ticket. Returns no descriptor, and sets `errno`, if that fails.
Descriptor present_ticket(std::uint64_t name, std::uint64_t ticket);
/// Nothing if it has not come yet; 0 if the peer sent something else, or left.
std::optional<std::uint64_t> receive_ticket(int socket);

/// Whether the process at the other end runs as this one's user.
bool is_own_user(int socket);

struct LocalDescriptors {
  Descriptor region;
  Descriptor status;
  std::optional<FileStamp> file_stamp{};  ///< If the region is a mapped file: what it was when it was mapped.
};

void send_descriptors(int socket, int region, int status, const std::optional<FileStamp>& file_stamp = {});
/// Nothing if the peer closed without sending them. Throws `host_limit` if the process can't hold them.
std::optional<LocalDescriptors> receive_descriptors(int socket);

}  // namespace longarm::local
