#include <longarm/connection.hpp>

#include "base/text.hpp"
#include "client/connect/peer.hpp"
#include "client/request/call_task.hpp"
#include "client/request/open_task.hpp"

namespace longarm {
namespace {

template <class Request, class... Args>
detail::Task& start_request(const std::shared_ptr<detail::Peer>& peer, const Args&... args) {
  auto& request = peer->engine().make<Request>(peer->engine(), peer, args...);
  peer->requests().add(request);
  peer->started(request);
  return request;
}

}  // namespace

ConnectionInfo Connection::info() const { return peer_->info(); }

RemoteRegion Connection::open(std::string_view name, OpenOptions options) const {
  return async_open(name, options).wait();
}

Operation<RemoteRegion> Connection::async_open(std::string_view name, OpenOptions options) const {
  return detail::launch<RemoteRegion>(engine_, [&]() -> detail::Task& {
    check_name("region", name);
    return start_request<detail::OpenTask>(peer_, name, options);
  });
}

Reply Connection::call(std::string_view method, ConstBytes args, CallOptions options) const {
  return async_call(method, args, options).wait();
}

Operation<Reply> Connection::async_call(std::string_view method, ConstBytes args, CallOptions options) const {
  return detail::launch<Reply>(engine_, [&]() -> detail::Task& {
    check_name("method", method);
    if (args.size() > max_args_size) {
      fail(Errc::too_large, "the args of {} are {} bytes, but the limit is {}; send them as input", quote(method),
           args.size(), max_args_size);
    }
    return start_request<detail::CallTask>(peer_, method, args, options);
  });
}

std::vector<RegionInfo> Connection::list(WaitOptions options) const { return async_list(options).wait(); }

Operation<std::vector<RegionInfo>> Connection::async_list(WaitOptions options) const {
  return detail::launch<std::vector<RegionInfo>>(engine_, [&]() -> detail::Task& {
    return start_request<detail::ReportTask>(peer_, wire::list_method, options.timeout);
  });
}

ServerStatus Connection::server_status(WaitOptions options) const { return async_server_status(options).wait(); }

Operation<ServerStatus> Connection::async_server_status(WaitOptions options) const {
  return detail::launch<ServerStatus>(engine_, [&]() -> detail::Task& {
    return start_request<detail::ReportTask>(peer_, wire::status_method, options.timeout);
  });
}

}  // namespace longarm
