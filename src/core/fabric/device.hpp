#pragma once
// A device with its protection domain, and the memory that is registered there.
//
// Every fabric call reports failure by throwing Error, unless it says otherwise. Destructors log and go on.
// The layers above destroy children before parents: windows, queue pairs, queues, registrations, the device.

#include <atomic>
#include <cstdint>
#include <longarm/bytes.hpp>
#include <memory>
#include <string>
#include "base/topology.hpp"

namespace longarm::fabric {

class CompletionQueue;
class GpuAccess;
class SharedReceiveQueue;

/// The file behind a read-only mapping. It may be cut short or changed at any moment, and a load from the mapping
/// may then raise SIGBUS. Both functions are called on any thread.
class MappedFile {
 public:
  /// Copies a part of the mapping with no load from it, such as by `pread`. False unless all of it was there.
  [[nodiscard]] virtual bool copy(ConstBytes part, std::byte* into) const noexcept = 0;
  /// False if the bytes that were taken before this call may not be those that were mapped.
  [[nodiscard]] virtual bool unchanged() const noexcept = 0;

 protected:
  ~MappedFile() = default;
};

/// Peers' READs and WRITEs, on a device that sees them.
struct Traffic {
  std::atomic<std::uint64_t> reads = 0;
  std::atomic<std::uint64_t> read_bytes = 0;
  std::atomic<std::uint64_t> writes = 0;
  std::atomic<std::uint64_t> written_bytes = 0;
};

/// What a registration or window allows. Local reading is always allowed.
struct Rights {
  bool local_write = false;  ///< Receives may land here.
  bool read_sink = false;    ///< This end's READs may land here. The fabric adds what the device wants for that.
  bool bind = false;         ///< Windows may be bound to it. Ignored by a device that has none.
  bool remote_read = false;
  bool remote_write = false;
  /// Set if the memory maps a file, which outlives the registration. The only right is then `remote_read`.
  /// `tcp` never loads from such memory, and a READ completes only if the file was unchanged after its last byte was
  /// taken; otherwise it fails as with a bad key. An RDMA device pins the pages, and checks nothing.
  const MappedFile* file = nullptr;
  /// Set if the memory is on a GPU. A card that can't reach it throws `no_device`. `tcp` serves it to peers, but takes
  /// none in requests of its own. No request on it is `copied`, and no window is bound to it.
  const GpuAccess* gpu = nullptr;
  /// Where `tcp` counts what peers do with it. It outlives the registration.
  Traffic* traffic = nullptr;
};

/// What a device can do, as found by asking and by trying.
struct Capabilities {
  std::uint64_t max_mr = 0;
  std::uint64_t max_mr_size = 0;
  std::uint64_t max_msg_sz = 0;
  std::uint64_t max_qp = 0;
  std::uint64_t max_qp_wr = 0;  ///< Less the slots that the fabric keeps for its probes.
  std::uint64_t max_cq = 0;
  std::uint64_t max_cqe = 0;
  std::uint64_t max_qp_rd_atom = 0;       ///< READs that one queue pair serves.
  std::uint64_t max_qp_init_rd_atom = 0;  ///< READs that one queue pair issues.
  std::uint64_t max_res_rd_atom = 0;      ///< READs that the whole device serves.
  std::uint64_t max_mw = 0;               ///< Type 2 windows; 0 if they can't be had.
  std::uint64_t max_srq = 0;
  std::uint64_t max_srq_wr = 0;
  std::uint32_t max_inline = 0;  ///< The longest `copied` request; every queue pair gives this much.

  /// Every request needs a local key, and what is registered is locked memory. Otherwise local keys are ignored.
  bool needs_registration = false;
  /// It answers peers' READs with no help from this process. Otherwise it is software that runs inside `poll`.
  bool autonomous = false;
  /// Queues take locked memory for their whole size when they are made. Otherwise they cost only what is used.
  bool preallocates_queues = false;
  /// Each connection takes a descriptor.
  bool uses_sockets = true;
  /// A listener on this device may take the TCP port of its address, where user-space iWARP peers then reach it.
  /// Soft-iWARP does; a card that goes through the port mapper takes another port.
  bool may_take_tcp_port = false;
  /// A dying queue pair may take a shared receive with it. Such a device consumes them in posting order.
  bool loses_receives = false;
  /// Its connections can move to shared memory.
  bool takes_rings = false;
  /// It can be given `Opcode::offer`.
  bool takes_offers = false;
};

/// When the destructor returns, the device no longer touches the memory, and a peer that was using it is cut off.
/// A peer names bytes by their address in this process. Created and destroyed on any thread.
class Registration {
 public:
  virtual ~Registration() = default;
  [[nodiscard]] virtual std::uint32_t local_key() const = 0;
  [[nodiscard]] virtual std::uint32_t remote_key() const = 0;
};

/// A type 2 memory window: a key that works on the queue pair that bound it, until it is invalidated there.
/// It may be destroyed in any state, which revokes the key; a bound one goes before its queue pair and its parent.
class Window {
 public:
  virtual ~Window() = default;
  /// Moves the 8-bit tag on, and returns the key for the next bind.
  virtual std::uint32_t next_key() = 0;
};

/// One device with a protection domain of its own. Thread-safe.
class Device {
 public:
  virtual ~Device() = default;
  [[nodiscard]] virtual const std::string& name() const = 0;
  [[nodiscard]] virtual const Capabilities& capabilities() const = 0;

  /// Empty for a device that is on no bus.
  [[nodiscard]] virtual DevicePlace place() const { return {}; }
  /// The same device with another protection domain. A request that came to either may be accepted on a completion
  /// queue of the other, and its peer then reaches only what is registered there.
  virtual std::shared_ptr<Device> open_sibling() = 0;

  /// Returns null when the device or the host has no room (ENOMEM or EPERM): a smaller piece may yet succeed.
  virtual std::unique_ptr<Registration> register_memory(ConstBytes memory, Rights rights) = 0;
  virtual std::unique_ptr<Window> create_window() = 0;
  /// `entries` is at most `max_cqe`.
  virtual std::unique_ptr<CompletionQueue> create_completion_queue(std::uint32_t entries) = 0;
  /// Serves only queue pairs of `completions`, which outlives it.
  virtual std::unique_ptr<SharedReceiveQueue> create_receive_queue(CompletionQueue& completions,
                                                                   std::uint32_t depth) = 0;
};

}  // namespace longarm::fabric
