#include "client/request/open_task.hpp"

#include <longarm/remote_region.hpp>

#include "base/internal.hpp"
#include "base/text.hpp"
#include "client/engine.hpp"

namespace longarm::detail {

bool OpenTask::wants_ticket() const {
  const Transport chosen = *peer->network().options().transport;
  return !region_ && (chosen == Transport::local || (chosen == Transport::automatic && peer->why_not_local.empty()));
}

bool OpenTask::prepare(queues::Channel& /*channel*/, DeviceQueues& /*queues*/) {
  asked_for_ticket_ = wants_ticket();
  return true;
}

void OpenTask::encode(wire::Writer& out) const {
  if (region_) return region_->keys_request().encode(out);
  wire::OpenRequest request = by_name();
  request.wants_local = asked_for_ticket_;
  request.region_id = region_id_;
  request.encode(out);
}

void OpenTask::on_reply(wire::Reader& in) {
  const wire::OpenReply reply = wire::OpenReply::decode(in);
  if (!region_) {
    const RegionInfo info{name(),
                          reply.size,
                          reply.writable ? Access::read_write : Access::read,
                          region_id_ != 0 ? region_id_ : reply.region_id,
                          printable(reply.digest),
                          reply.gpu_obstacle.has_value(),
                          reply.executable,
                          wire::wall_time(reply.published)};
    region_ = scheduler().make_part<OpenRegion>(peer->shared_from_this(), info);
    if (peer->network().options().transport == Transport::automatic) region_->why_not_local = peer->why_not_local;
  }
  has_all_keys_ = region_->take_keys(reply);
  gpu_obstacle_ = printable(reply.gpu_obstacle.value_or(""));

  if (giving_up) return end();
  if (by_tcp_ && peer->info().server_id != server_id_) {
    return fail(make_error(Errc::connection_lost, "the server of region {} has stopped; open it again", quote(name())));
  }
  if (!asked_for_ticket_) return fetch_more_keys();
  if (const std::string obstacle = LocalFetch::obstacle(*peer, reply); !obstacle.empty())
    return go_without_local({Errc::no_device, obstacle});
  peer->requests().park(*this);
  fetch_.emplace(*peer, reply.local, reply.host,
                 [this, slot = reply.local.status_slot](auto fetched) { map(std::move(fetched), slot); });
}

void OpenTask::map(Result<std::optional<local::LocalDescriptors>> fetched, std::uint32_t slot) {
  fetch_.reset();
  try {
    std::optional<local::LocalDescriptors> descriptors = fetched.value();
    if (!descriptors) return start_over();
    if (region_->info.on_gpu) return import_gpu_memory(std::move(*descriptors), slot);
    region_->map({*descriptors, region_->info, slot});
  } catch (const Error& why) {
    return go_without_local(why);
  }
  fetch_more_keys();
}

void OpenTask::import_gpu_memory(local::LocalDescriptors descriptors, std::uint32_t slot) {
  const auto kept = std::make_shared<local::LocalDescriptors>(std::move(descriptors));
  import_.start(
      peer->network().context().helpers(), scheduler().loop(),
      [kept, info = region_->info] {
        return std::make_shared<const memory::ImportedGpuMemory>(std::move(kept->region), info.id, info.size);
      },
      [this, kept, slot](auto imported) {
        try {
          region_->map({*kept, region_->info, slot, imported.value()});
        } catch (const Error& why) {
          return go_without_local(why);
        }
        fetch_more_keys();
      });
}

void OpenTask::go_by_tcp() {
  const ConnectionInfo connection = peer->info();
  if (peer->network().options().transport != Transport::automatic || connection.transport == Transport::tcp) {
    return fail(make_error(
        Errc::not_supported, "cannot open region {}, which is on a GPU, since {}; {}", quote(name()), gpu_obstacle_,
        connection.transport == Transport::tcp ? "start the server with transport tcp" : "use transport auto or tcp"));
  }
  if (!peer->by_tcp.contains(connection.server_id)) {
    std::erase_if(peer->by_tcp, [](const auto& earlier) { return earlier.second.use_count() == 1; });
    ConnectTarget target(connection.peer);
    target.why_only_tcp = "the region is on a GPU, and " + gpu_obstacle_;
    target.wait_for_server = peer->network().options().wait_for_server;
    peer->by_tcp.emplace(connection.server_id, scheduler().engine().make_peer(std::move(target)));
  }
  server_id_ = connection.server_id;
  by_tcp_ = peer->by_tcp.at(server_id_);
  peer = by_tcp_.get();
  peer->watch_until(deadline());
  start_over();
}

void OpenTask::go_without_local(const Error& why) {
  if (peer->network().options().transport == Transport::local) {
    return fail(make_error(why.errc(), "cannot open region {} by the local transport: {}{}", quote(name()), why.what(),
                           why.errc() == Errc::connection_lost ? "" : "; use transport auto"));
  }
  region_->why_not_local = why.what();
  fetch_more_keys();
}

void OpenTask::fetch_more_keys() {
  if (!region_->local && !gpu_obstacle_.empty()) return go_by_tcp();
  if (region_->local || has_all_keys_) {
    region_->ready = true;
    return end();
  }
  peer->requests().add(*this);
  peer->schedule();
}

void OpenTask::forget() {
  fetch_.reset();
  import_.cancel();
  region_.reset();
}

void OpenTask::move_value(void* slot) {
  put_value(slot, Internal::make<RemoteRegion>(Handle<OpenRegion>(scheduler().engine(), std::move(region_))));
}

void ViewTask::encode(wire::Writer& out) const {
  wire::OpenRequest request = by_name();
  request.wants_local = true;
  request.region_id = region_.id;
  request.encode(out);
}

void ViewTask::on_reply(wire::Reader& in) {
  const wire::OpenReply reply = wire::OpenReply::decode(in);
  peer->requests().close_region(reply.region_id);  // The caller's handle holds it.
  if (giving_up) return end();
  if (const std::string obstacle = LocalFetch::obstacle(*peer, reply); !obstacle.empty())
    return fail({Errc::not_supported, obstacle});
  peer->requests().park(*this);
  fetch_.emplace(*peer, reply.local, reply.host, [this](Result<std::optional<local::LocalDescriptors>> fetched) {
    fetch_.reset();
    try {
      const std::optional<local::LocalDescriptors> descriptors = fetched.value();
      if (!descriptors) return start_over();
      view_ = LocalMapping::view(*descriptors, region_);
    } catch (const Error& why) {
      return fail(why);
    }
    end();
  });
}

}  // namespace longarm::detail
