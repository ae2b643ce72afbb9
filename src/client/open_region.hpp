#pragma once

#include <longarm/status.hpp>

#include "base/intrusive_list.hpp"
#include "local/local_mapping.hpp"
#include "wire/messages.hpp"

namespace longarm::detail {

class Peer;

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
  /// Before and after each use of the mapping.
  void check_mapping() const {
    if (!local->live()) [[unlikely]]
      fail_stale();
  }
  [[nodiscard]] Error stale_error() const;

  /// The stretch that holds an offset. It is empty if the offset is out of range, or the region isn't `ready`.
  const Stretch& stretch_at(std::uint64_t offset) {
    if (offset < latest_.begin || offset >= latest_.end) [[unlikely]] {
      find_stretch(offset);
    }
    return latest_;
  }
  [[nodiscard]] std::uint32_t latest_key() const { return latest_.key; }
  void lose_connection() {
    held = ready = false;
    latest_ = {};
  }

  std::shared_ptr<Peer> peer;
  RegionInfo info;
  std::optional<LocalMapping> local;
  std::string why_not_local;

  bool held = false;             ///< The server counts it as open on the current connection.
  bool ready = false;            ///< It is held, and all its keys are here.
  std::optional<Error> failure;  ///< It could not be opened again, and never works again.
  std::uint64_t address = 0;
  std::vector<wire::Segment> segments;

 private:
  [[gnu::noinline]] void find_stretch(std::uint64_t offset);
  [[noreturn]] void fail_range(std::uint64_t offset, std::uint64_t length) const;
  [[noreturn]] void fail_read_only() const;
  [[noreturn]] void fail_stale() const;

  Stretch latest_;
};

}  // namespace longarm::detail
