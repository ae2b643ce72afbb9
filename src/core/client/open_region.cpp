#include "client/open_region.hpp"

#include "base/text.hpp"
#include "client/connect/peer.hpp"

namespace longarm::detail {

OpenRegion::OpenRegion(std::shared_ptr<Peer> its_peer, RegionInfo its_info)
    : peer(std::move(its_peer)), info(std::move(its_info)) {
  peer->regions().push_back(*this);
}

OpenRegion::~OpenRegion() {
  if (peer.use_count() > 1) release();  // A connection that goes closes its regions.
  unlink();
}

wire::OpenRequest OpenRegion::keys_request() const {
  return {.region_id = info.id, .first_segment = static_cast<std::uint32_t>(segments.size()), .name = info.name};
}

bool OpenRegion::take_keys(const wire::OpenReply& reply) {
  constexpr std::size_t most_segments = 1U << 24U;
  if (reply.region_id != info.id || reply.size != info.size || segments.size() > most_segments ||
      (!segments.empty() && reply.segments.front().end <= segments.back().end)) {
    fail(Errc::protocol, "the server's account of region {} makes no sense", quote(info.name));
  }
  if (segments.empty()) held = true;
  address = reply.address;
  segments.insert(segments.end(), reply.segments.begin(), reply.segments.end());
  return segments.empty() || segments.back().end == info.size;
}

void OpenRegion::release() {
  if (held) {
    peer->requests().close_region(info.id);
    peer->schedule();
  }
  lose_connection();
}

void OpenRegion::close(const Error& why) {
  if (closed_.exchange(true)) return;
  failure = closed_error("region");
  while (!copies.empty()) copies.front().give_up(why);
  if (local) local->let_go();
  spread.reset();
  release();
}

void OpenRegion::find_stretch(std::uint64_t offset) {
  const auto found = std::partition_point(segments.begin(), segments.end(),
                                          [&](const wire::Segment& segment) { return segment.end <= offset; });
  if (!ready || peer->awaits_fence() || found == segments.end()) {
    latest_ = {offset, offset};
  } else {
    latest_ = {found == segments.begin() ? 0 : std::prev(found)->end, found->end, found->key};
  }
}

Error OpenRegion::stale_error() const {
  return make_error(Errc::stale,
                    "region {} of {} is gone: it was revoked or freed, the token has lost its right, or its server "
                    "stopped or restarted; open it again",
                    quote(info.name), peer->name());
}

void OpenRegion::fail_range(std::uint64_t offset, std::uint64_t length) const {
  fail(Errc::out_of_range, "{} bytes at offset {} go past the end of region {}, which has {} bytes", length, offset,
       quote(info.name), info.size);
}

void OpenRegion::fail_mapping() const {
  peer->scheduler().check_process();
  peer->scheduler().expect_news();  // If the server has gone, the next call must not use its connection.
  throw closed_ ? closed_error("region") : stale_error();
}

void OpenRegion::fail_read_only() const {
  fail(Errc::access_denied,
       "region {} is read-only; the server must publish it as writable, and let the token write it", quote(info.name));
}

}  // namespace longarm::detail
