#include <longarm/connection.hpp>

#include "base/text.hpp"
#include "client/engine.hpp"
#include "client/gpu/gpu_call.hpp"
#include "client/request/call_task.hpp"
#include "client/request/open_task.hpp"

namespace longarm {

ConnectionInfo Connection::info() const {
  const detail::Scheduler::Entry entry(handle_.engine().scheduler());
  return handle_->info();
}

RemoteRegion Connection::open(std::string_view name, OpenOptions options) const {
  return async_open(name, options).wait();
}

Operation<RemoteRegion> Connection::async_open(std::string_view name, OpenOptions options) const {
  return detail::launch<RemoteRegion>(handle_.engine(), [&]() -> detail::Task& {
    check_name("region", name);
    return handle_->start_request<detail::OpenTask>(name, options);
  });
}

Reply Connection::call(std::string_view method, ConstBytes args, CallOptions options) const {
  return async_call(method, args, options).wait();
}

Operation<Reply> Connection::async_call(std::string_view method, ConstBytes args, CallOptions options) const {
  return detail::launch<Reply>(handle_.engine(), [&]() -> detail::Task& {
    check_name("method", method);
    if (args.size() > max_args_size) {
      fail(Errc::too_large, "the args of {} are {} bytes, but the limit is {}; send them as input", quote(method),
           args.size(), max_args_size);
    }
    if (is_on_gpu(args)) fail(Errc::invalid_argument, "args must be host memory; send GPU memory as input");
    handle_->note_call();
    if (is_on_gpu(options.input) || is_on_gpu(options.output)) [[unlikely]]
      return detail::GpuCall::launch(*handle_.part(), method, args, options);
    return handle_->start_request<detail::CallTask>(method, args, options);
  });
}

std::vector<RegionInfo> Connection::list(WaitOptions options) const { return async_list(options).wait(); }

Operation<std::vector<RegionInfo>> Connection::async_list(WaitOptions options) const {
  return detail::launch<std::vector<RegionInfo>>(handle_.engine(), [&]() -> detail::Task& {
    return handle_->start_request<detail::ListingTask>(wire::list_method, ConstBytes(), 0, options.timeout);
  });
}

ServerStatus Connection::server_status(WaitOptions options) const { return async_server_status(options).wait(); }

Operation<ServerStatus> Connection::async_server_status(WaitOptions options) const {
  return detail::launch<ServerStatus>(handle_.engine(), [&]() -> detail::Task& {
    return handle_->start_request<detail::StatusTask>(wire::status_method, ConstBytes(), 0, options.timeout);
  });
}

void Connection::close() const {
  detail::Scheduler& scheduler = handle_.engine().scheduler();
  if (scheduler.inherited()) return;
  const detail::Scheduler::Entry entry(scheduler);
  handle_->close(make_error(Errc::cancelled, "the connection to {} was closed", handle_->name()));
}

}  // namespace longarm
