#pragma once
// A connection's bytes through memory that both ends map, in place of its socket.

#include <sys/uio.h>

#include <atomic>
#include <optional>
#include <span>

#include "base/mapping.hpp"

namespace longarm::fabric::tcp {

/// One ring of bytes each way. The peer may write anything there at any time: its counts are checked, and bytes are
/// copied out before anyone looks at them. A count that makes no sense throws Termination.
///
/// Each direction moves here at a point that its writer names. From then on the socket carries only doorbells, which
/// are bytes of no meaning that wake an end that has said that it sleeps.
class Rings {
 public:
  static constexpr std::uint32_t capacity = 256 * 1024;
  /// Several frames fit, so that one end copies while the other does.
  static constexpr std::uint32_t frame_payload = 32 * 1024;

  Rings(Mapping memory, bool active);

  /// Tells the peer that the socket's stream ends after this many bytes.
  void start_sending(std::uint64_t socket_bytes);
  [[nodiscard]] bool sending() const { return sending_; }
  /// Where the peer's socket stream ends, once it has said so.
  [[nodiscard]] std::optional<std::uint64_t> end_of_socket() const;
  void start_receiving() { receiving_ = true; }
  [[nodiscard]] bool receiving() const { return receiving_; }

  /// At most what is free.
  std::uint32_t room();
  /// They fit.
  void write(std::span<const iovec> parts);
  [[nodiscard]] bool has_input() const {
    return receiving_ && static_cast<std::uint32_t>(in_.head.load(std::memory_order_seq_cst)) != taken_;
  }
  /// Looks again and again for some tens of nanoseconds.
  [[nodiscard]] bool spin_for_input() const {
    for (int look = 0; look < 32; ++look) {
      // A short message is then fetched while its count is.
      for (const int line : {0, 64, 128}) __builtin_prefetch(next_input_ + line);
      if (has_input()) return true;
    }
    return false;
  }
  /// Returns the count, which may be 0.
  std::size_t read(Bytes first, Bytes second);

  /// Whether the peer sleeps, and has been given what it waits for. Each sleep is reported once.
  bool owes_doorbell() { return std::exchange(owes_doorbell_, false); }
  /// Asks for a doorbell. Look for work afterwards: it may have come just before.
  void sleep(bool wants_room) { out_.asleep.store(for_input | (wants_room ? for_room : 0U)); }
  void wake() { out_.asleep.store(0, std::memory_order_relaxed); }

  /// Gives back all pages of the outgoing ring but its first, if it is empty.
  void trim();

 private:
  static constexpr std::uint32_t for_input = 1;
  static constexpr std::uint32_t for_room = 2;

  /// One direction's counts, which wrap. Processors fetch cache lines in pairs.
  struct Header {
    /// The low half counts the bytes that are written. The high half is the count that lies at the ring's start.
    alignas(128) std::atomic<std::uint64_t> head;
    alignas(128) std::atomic<std::uint32_t> taken;
    /// These two are the writer's. The second is 0, or one more than the length of its socket stream.
    alignas(128) std::atomic<std::uint32_t> asleep;
    std::atomic<std::uint64_t> socket_end;
  };

  static std::byte* data_of(Header& header) { return reinterpret_cast<std::byte*>(&header + 1); }
  void look_at_taken();
  void publish();
  void wake_peer(std::uint32_t reason);

  Mapping memory_;
  Header& out_;
  Header& in_;
  const std::byte* next_input_ = data_of(in_);
  std::uint32_t written_ = 0;
  std::uint32_t start_ = 0;
  std::uint32_t peer_taken_ = 0;  ///< As last seen.
  std::uint32_t taken_ = 0;
  bool sending_ = false;
  bool receiving_ = false;
  bool owes_doorbell_ = false;
  bool past_first_page_ = false;
};

}  // namespace longarm::fabric::tcp
