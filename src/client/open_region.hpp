#pragma once

#include <longarm/status.hpp>

#include "base/intrusive_list.hpp"
#include "client/local_mapping.hpp"
#include "link/messages.hpp"

namespace longarm::detail {

class Peer;

/// What is behind a RemoteRegion. Its keys are those of one connection, and are fetched again for the next.
class OpenRegion : public ListHook<>, public std::enable_shared_from_this<OpenRegion> {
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
  /// Before and after each use of the mapping.
  void check_mapping() const {
    if (!local->live()) [[unlikely]]
      fail_stale();
  }
  [[nodiscard]] Error stale_error() const;

  /// Only while it is `ready`.
  [[nodiscard, gnu::always_inline]] Stretch stretch_at(std::uint64_t offset) const {
    if (offset < segments.front().end) return {0, segments.front().end, segments.front().key};
    const auto found = std::partition_point(segments.begin(), segments.end(),
                                            [&](const link::Segment& segment) { return segment.end <= offset; });
    return {std::prev(found)->end, found->end, found->key};
  }

  std::shared_ptr<Peer> peer;
  RegionInfo info;
  std::optional<LocalMapping> local;
  std::string why_not_local;

  bool held = false;             ///< The server counts it as open on the current connection.
  bool ready = false;            ///< It is held, and all its keys are here.
  std::optional<Error> failure;  ///< It could not be opened again, and never works again.
  std::uint64_t address = 0;
  std::vector<link::Segment> segments;

 private:
  [[noreturn]] void fail_range(std::uint64_t offset, std::uint64_t length) const;
  [[noreturn]] void fail_read_only() const;
  [[noreturn]] void fail_stale() const;
};

}  // namespace longarm::detail
