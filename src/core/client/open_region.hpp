#pragma once

#include <longarm/status.hpp>

#include "base/intrusive_list.hpp"
#include "client/task/scheduler.hpp"
#include "local/local_mapping.hpp"
#include "queues/split.hpp"
#include "wire/messages.hpp"

namespace longarm::detail {

class Peer;
struct StripedRegion;

/// What is behind a RemoteRegion. Its keys are those of one connection, and are fetched again for the next.
class OpenRegion : public ListHook, public std::enable_shared_from_this<OpenRegion> {
 public:
  /// A stretch of the region under one key.
  struct Stretch {
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
    std::uint32_t key = 0;
  };

  OpenRegion(std::shared_ptr<Peer> its_peer, RegionInfo its_info);
  ~OpenRegion();

  /// For the next keys, or for all of them on a new connection.
  [[nodiscard]] wire::OpenRequest keys_request() const;
  /// Takes in the keys of an open's reply. Returns true once it has them all. Throws `protocol`.
  bool take_keys(const wire::OpenReply& reply);
  void map(LocalMapping mapping) {
    local.emplace(std::move(mapping));
    why_not_local.clear();
    cpu_copies = !info.on_gpu;
  }
  /// Lets the server forget it, if it is `held`.
  void release();
  /// Makes it fail from now on, and stops its `copies` with `why`. Its tasks on the connection are the caller's.
  void close(const Error& why);

  void check(std::uint64_t offset, std::uint64_t length) const {
    if (offset > info.size || length > info.size - offset) [[unlikely]]
      fail_range(offset, length);
  }
  void check_writable() const {
    if (info.access != Access::read_write) [[unlikely]]
      fail_read_only();
  }
  void check_usable() const {
    if (failure) throw Error(*failure);
  }
  /// It needs no lock, and so neither does a copy.
  [[nodiscard]] bool mapping_usable() const {
    return local->live() && !closed_.load(std::memory_order_acquire) && !forked_since(born_);
  }
  /// Before and after each use of the mapping.
  void check_mapping() const {
    if (!mapping_usable()) [[unlikely]]
      fail_mapping();
  }
  [[nodiscard]] Error stale_error() const;

  /// The stretch that holds an offset. It is empty if the offset is out of range, or nothing may be posted now.
  const Stretch& stretch_at(std::uint64_t offset) {
    if (offset < latest_.begin || offset >= latest_.end) [[unlikely]] {
      find_stretch(offset);
    }
    return latest_;
  }

  /// The rest of that stretch, from the offset on.
  queues::KeyedRange range_at(std::uint64_t offset) {
    const Stretch& stretch = stretch_at(offset);
    return {address + offset, stretch.end - offset, stretch.key};
  }

  void lose_connection() {
    held = ready = false;
    forget_stretch();
  }
  void forget_stretch() { latest_ = {}; }

  std::shared_ptr<Peer> peer;
  RegionInfo info;
  std::optional<LocalMapping> local;
  bool cpu_copies = false;  ///< It is `local`, and in host memory.
  std::string why_not_local;
  IntrusiveList<Task>
      copies;  ///< Its transfers that aren't the connection's: on helper threads, on links or with a GPU.

  /// Other links keep the region open for as long as this lives.
  std::shared_ptr<const StripedRegion> spread;

  bool held = false;             ///< The server counts it as open on the current connection.
  bool ready = false;            ///< It is held, and all its keys are here.
  std::optional<Error> failure;  ///< It is closed, or could not be opened again, and never works again.
  std::uint64_t address = 0;
  std::vector<wire::Segment> segments;

 private:
  void find_stretch(std::uint64_t offset);
  [[noreturn]] void fail_range(std::uint64_t offset, std::uint64_t length) const;
  [[noreturn]] void fail_read_only() const;
  [[noreturn]] void fail_mapping() const;

  Stretch latest_;
  std::atomic<bool> closed_ = false;
  const unsigned born_ = fork_generation();
};

}  // namespace longarm::detail
