#include "client/request/request.hpp"

#include "client/connect/peer.hpp"

namespace longarm::detail {

RequestTask::RequestTask(Peer& its_peer, Kind its_kind, std::optional<Duration> limit, wire::MessageType its_type)
    : PeerTask(its_peer, its_kind, limit), type(its_type), held_peer_(its_peer.shared_from_this()) {}

Error RequestTask::with_fate(const Error& why, bool may_have_run) {
  const std::string message = fmt::format("{} ({})", why.what(), may_have_run ? "it may have run" : "it was not sent");
  return Error(why.errc(), message, may_have_run).with_origin(why.origin());
}

void RequestTask::on_lost(const Error& why) {
  if (!giving_up) return fail(with_fate(why, sent));
  fail(sent && !error->may_have_run() ? with_fate(*error, true) : *error);
}

}  // namespace longarm::detail
