#include "fabric/verbs/path.hpp"

#include <endian.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "fabric/fabric.hpp"
#include "fabric/verbs/survey.hpp"

namespace longarm::fabric::verbs {
namespace {

// Seven tries of 4.096 us * 2^17 give up on a dead peer after 3.8 s.
constexpr unsigned default_ack_timeout = 17;
constexpr std::string_view mtu_tag = "LMTU";  // One byte follows it: an `ibv_mtu`.

bool set_byte_option(const CmId& id, int option, unsigned value) {
  auto byte = static_cast<std::uint8_t>(value);
  return core.rdma_set_option(id.get(), RDMA_OPTION_ID, option, &byte, sizeof byte) == 0;
}

/// Null on iWARP.
const ibv_sa_path_rec* path_of(const CmId& id) {
  return !is_iwarp(*id->verbs) && id->route.num_paths > 0 ? id->route.path_rec : nullptr;
}

std::string peer_host(const CmId& id) { return SocketAddress(rdma_get_peer_addr(id.get())).host(); }

}  // namespace

void apply_network_options(const CmId& id, const NetworkOptions& network) {
  if (network.traffic_class && !set_byte_option(id, RDMA_OPTION_ID_TOS, *network.traffic_class)) {
    throw errno_error("set the traffic class");
  }
  if (is_iwarp(*id->verbs)) return;
  if (set_byte_option(id, RDMA_OPTION_ID_ACK_TIMEOUT, network.ack_timeout.value_or(default_ack_timeout))) return;
  if (network.ack_timeout) throw errno_error("set the ACK timeout, which needs Linux 5.1");
  log(LogLevel::debug, "cannot set the ACK timeout: errno {}", errno);
}

std::optional<ibv_path_data> adjusted_path(const CmId& id, const NetworkOptions& network, ibv_mtu most_mtu) {
  const ibv_sa_path_rec* found = path_of(id);
  if (found == nullptr) return std::nullopt;
  const unsigned level = network.service_level.value_or(found->sl);
  const unsigned mtu = std::min<unsigned>(found->mtu, most_mtu);
  if (level == found->sl && mtu == found->mtu) return std::nullopt;

  const auto exactly = [](unsigned value) { return static_cast<std::uint8_t>(2U << 6U | value); };
  ibv_path_data data{};
  data.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL;
  ibv_path_record& path = data.path;
  path.dgid = found->dgid;
  path.sgid = found->sgid;
  path.dlid = found->dlid;
  path.slid = found->slid;
  path.flowlabel_hoplimit = htobe32(be32toh(found->flow_label) << 8U | found->hop_limit);
  path.tclass = found->traffic_class;
  path.reversible_numpath = IBV_PATH_RECORD_REVERSIBLE | 1U;
  path.pkey = found->pkey;
  path.qosclass_sl = htobe16(static_cast<std::uint16_t>(level));
  path.mtu = exactly(mtu);
  path.rate = exactly(found->rate);
  path.packetlifetime = exactly(found->packet_life_time);
  return data;
}

void check_requested_path(const CmId& id, const NetworkOptions& network) {
  const ibv_sa_path_rec* path = path_of(id);
  if (path == nullptr) return;
  if (network.traffic_class.value_or(path->traffic_class) == path->traffic_class &&
      network.service_level.value_or(path->sl) == path->sl) {
    return;
  }
  log(LogLevel::warning,
      "client {} uses traffic class {} and service level {}, and so do this server's answers; give the clients the "
      "server's settings",
      peer_host(id), path->traffic_class, path->sl);
}

void append_lower_mtu(const CmId& id, std::vector<std::byte>& accept_data) {
  const ibv_sa_path_rec* path = path_of(id);
  constexpr std::size_t tag_at = max_accept_data - mtu_tag.size() - 1;
  if (path == nullptr || accept_data.size() > tag_at) return;
  const ibv_mtu own = query_port(id->verbs, id->port_num).active_mtu;
  if (path->mtu <= own) return;
  log(LogLevel::warning, "client {} has an RDMA MTU of {}, but {} has {}; give both interfaces the same MTU",
      peer_host(id), mtu_bytes(path->mtu), id->verbs->device->name, mtu_bytes(own));
  accept_data.resize(tag_at);
  for (const char letter : mtu_tag) accept_data.push_back(static_cast<std::byte>(letter));
  accept_data.push_back(static_cast<std::byte>(own));
}

std::optional<ibv_mtu> lower_mtu_in(ConstBytes accept_data) {
  if (accept_data.size() != max_accept_data) return std::nullopt;
  if (!accept_data.text().substr(0, max_accept_data - 1).ends_with(mtu_tag)) return std::nullopt;
  const auto code = std::to_integer<int>(accept_data.back());
  if (code < IBV_MTU_256 || code >= IBV_MTU_4096) return std::nullopt;
  return static_cast<ibv_mtu>(code);
}

void PeerMtus::set(const SocketAddress& peer, ibv_mtu mtu) {
  const std::lock_guard lock(mutex_);
  by_host_[peer.host()] = mtu;
}

ibv_mtu PeerMtus::most_for(const SocketAddress& peer) const {
  const std::lock_guard lock(mutex_);
  const auto found = by_host_.find(peer.host());
  return found == by_host_.end() ? IBV_MTU_4096 : found->second;
}

}  // namespace longarm::fabric::verbs
