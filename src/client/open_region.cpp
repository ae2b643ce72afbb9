#include "client/open_region.hpp"

#include "base/text.hpp"
#include "client/connect/peer.hpp"

namespace longarm::detail {

OpenRegion::OpenRegion(std::shared_ptr<Peer> its_peer, RegionInfo its_info)
    : peer(std::move(its_peer)), info(std::move(its_info)) {
  peer->regions().push_back(*this);
}

OpenRegion::~OpenRegion() {
  unlink();
  if (!held || peer.use_count() == 1) return;  // A connection that goes closes its regions.
  peer->requests().close_region(info.id);
  peer->schedule();
  peer->engine().kick();
}

void OpenRegion::find_stretch(std::uint64_t offset) {
  const auto found = std::partition_point(segments.begin(), segments.end(),
                                          [&](const wire::Segment& segment) { return segment.end <= offset; });
  if (!ready || found == segments.end()) {
    latest_ = {offset, offset};
  } else {
    latest_ = {found == segments.begin() ? 0 : std::prev(found)->end, found->end, found->key};
  }
}

Error OpenRegion::stale_error() const {
  return make_error(
      Errc::stale,
      "region {} of {} is gone: it was revoked or freed, or its server stopped or restarted; open it again",
      quote(info.name), peer->name());
}

void OpenRegion::fail_range(std::uint64_t offset, std::uint64_t length) const {
  fail(Errc::out_of_range, "{} bytes at offset {} go past the end of region {}, which has {} bytes", length, offset,
       quote(info.name), info.size);
}

void OpenRegion::fail_stale() const { throw stale_error(); }

void OpenRegion::fail_read_only() const {
  fail(Errc::access_denied, "region {} is read-only; the server must publish it as writable", quote(info.name));
}

}  // namespace longarm::detail
