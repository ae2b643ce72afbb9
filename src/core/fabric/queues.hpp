#pragma once
// The data path. A completion queue, its queue pairs and its receive queue belong to one thread at a time.

#include <cstdint>
#include <span>
#include <string>

#include "base/clock.hpp"
#include "base/mapping.hpp"
#include "fabric/device.hpp"

namespace longarm::fabric {

enum class Opcode : std::uint8_t {
  read,
  write,
  send,
  bind,
  invalidate,
  /// A hint that the send just before it makes the peer READ exactly these local bytes, under `remote_key`.
  /// They may then be sent at once, which saves a round trip, and are in use until the batch is done.
  offer,
};

/// One work request. It is never longer than `max_msg_sz` (a bind: than its parent), and a read or write is never
/// empty, but for a READ between two devices that aren't autonomous, which shows that the peer's program polls.
struct WorkRequest {
  Opcode opcode = Opcode::read;
  /// Write or send of at most `max_inline` bytes: they are copied before `post` returns, and need no local key.
  bool copied = false;
  bool window_writable = false;  ///< Bind: the peer may write the window. Otherwise it may read it.
  std::uint32_t length = 0;
  std::byte* local = nullptr;  ///< Bind: the window's start, which is also its address for the peer.
  std::uint32_t local_key = 0;
  std::uint32_t remote_key = 0;  ///< Bind: the key from `Window::next_key`. Invalidate: the same key.
  std::uint64_t remote_address = 0;
  Window* window = nullptr;              ///< Bind and invalidate.
  const Registration* parent = nullptr;  ///< Bind.
};

/// Room for one incoming message.
struct Receive {
  std::byte* data = nullptr;
  std::uint32_t length = 0;
  std::uint32_t local_key = 0;
  std::uint32_t id = 0;
};

struct Completion {
  enum class Kind : std::uint8_t {
    batch,        ///< The queue pair's oldest batch is done.
    received,     ///< `length` bytes are in receive `receive_id`. Never before `established` on the connecting side.
    discarded,    ///< Shared receive `receive_id` was used up by a queue pair that has failed or gone. No owner.
    established,  ///< The connecting side only: see `QueuePair::peer_data`.
    closed,       ///< Refused, broken or closed by the peer. Given once, and nothing with this owner follows.
  };
  Kind kind = Kind::batch;
  std::uint32_t receive_id = 0;
  std::uint32_t length = 0;
  void* owner = nullptr;  ///< From `QueuePairConfig`.
};

/// Why a queue pair closed.
struct CloseReason {
  enum class Cause : std::uint8_t {
    refused,      ///< While connecting: a reject, or nobody listening. `peer_data` has what came with it.
    unreachable,  ///< While connecting: no answer, or another fault that is worth a retry.
    foreign,      ///< While connecting: the peer answered in some other protocol.
    no_tls,  ///< While connecting: the peer didn't complete the TLS handshake, for a reason that it can't be asked.
    left,    ///< The peer disconnected.
    broken,  ///< A transport error, a bad key, or a peer that no longer answers.
  };
  Cause cause = Cause::broken;
  std::string detail;  ///< A phrase for an error message.
};

/// Slots and completion entries that a batch takes beyond one per request, for the fabric to confirm writes with.
inline constexpr std::uint32_t batch_overhead = 1;

/// Offers that may be waiting for the peer's READs. Behind more requests than this, a round trip is hidden anyway.
inline constexpr std::uint32_t most_offers = 4;

/// What `QueuePair::add_rings` takes. Each half is a whole number of pages, of any size that Linux has.
inline constexpr std::size_t ring_memory_size = 2 * 320 * 1024;

/// One connection. When the destructor returns, the peer is disconnected, the device touches no memory of
/// its requests or its own receives, and `poll` gives nothing more with its owner. The destructor never waits
/// for the peer. There are no flushes: the owner ends what was outstanding from its own list.
class QueuePair {
 public:
  virtual ~QueuePair() = default;

  /// Starts the data path and the liveness probes: call it on `established`, or straight after accepting.
  /// `read_depth` is what both ends agreed for this end's READs. `peer_autonomous` says that the peer answers
  /// READs even when its program isn't polling; if not, a passive end never takes silence for death.
  /// A dead peer gives `closed` within 10 s. Software devices look at no incoming frame before this.
  virtual void start(std::uint32_t read_depth, bool peer_autonomous) = 0;

  /// Posts requests as one chain, which starts at once and gives one `batch` completion when all are done.
  /// Until that is polled it holds `size() + batch_overhead` send slots and as many completion entries, which
  /// the caller has reserved. READs past the depth wait in order. With `confirm_writes`, done means that the
  /// writes are in the peer's memory; without, only that their buffers are free. A send is delivered after
  /// earlier writes, but may overtake a READ. It never throws: a failure gives `closed` on a later poll.
  virtual void post(std::span<const WorkRequest> batch, bool confirm_writes) noexcept = 0;

  /// For a queue pair with no shared receive queue. It never throws, as `post`.
  virtual void post_receive(const Receive& receive) noexcept = 0;

  /// On a device that `takes_rings`: zeroed memory that the peer maps too, and that carries the connection from now on.
  /// The connecting end has it before the other does. It never throws, as `post`.
  virtual void add_rings(Mapping /*memory*/) noexcept {}

  /// Grows whenever bytes of this end's requests move. Always 0 if the device can't tell.
  [[nodiscard]] virtual std::uint64_t progress() const = 0;
  /// The same for the peer's READs.
  [[nodiscard]] virtual std::uint64_t served_bytes() const { return 0; }
  /// Bytes that count as moved, but that the peer's host doesn't have yet. It may cost a system call.
  [[nodiscard]] virtual std::uint64_t backlog() const { return 0; }

  /// While connecting: how far the handshake has come, as a phrase for an error message.
  [[nodiscard]] virtual std::string handshake_state() const { return "no answer"; }
  /// The private data of the accept or reject, which may be padded with zeros. Valid after `established` or `closed`.
  [[nodiscard]] virtual ConstBytes peer_data() const = 0;
  /// Valid after `closed`.
  [[nodiscard]] virtual const CloseReason& close_reason() const = 0;
};

class SharedReceiveQueue {
 public:
  virtual ~SharedReceiveQueue() = default;
  virtual void post(std::span<const Receive> receives) = 0;
};

/// Everything that happens to a thread's queue pairs on one device, connection events included.
///
/// Its owner spins on `poll`, and calls `service` when `fd` is readable. To sleep it calls `arm`, and then,
/// if that returned true, waits for `fd`. The fabric's own timers make `fd` readable whether armed or not.
class CompletionQueue {
 public:
  virtual ~CompletionQueue() = default;

  /// The entries that the owner may reserve: those asked for, less a few that the fabric keeps for probes.
  [[nodiscard]] virtual std::uint32_t capacity() const = 0;

  /// Never blocks, and does a bounded amount of work, shared fairly among queue pairs.
  /// The owner handles all that it got before it destroys a queue pair.
  virtual std::size_t poll(std::span<Completion> into) = 0;

  /// Whether the latest `poll` did useful work that gives no completion, such as answering a peer's READ.
  /// It tells the owner that spinning is worth while.
  [[nodiscard]] bool was_busy() const { return was_busy_; }

  [[nodiscard]] virtual int fd() const = 0;
  /// Takes in what made `fd` readable. Completions that result come from the next `poll`.
  virtual void service() = 0;
  /// Makes `fd` readable when next there is work, work that a later `post` causes included, until the next
  /// `poll` or `service`. Returns false if there is work already.
  virtual bool arm() = 0;

 protected:
  bool was_busy_ = false;
};

}  // namespace longarm::fabric
