// Regions, servers, and calls as their handlers see them.

#include <atomic>
#include <longarm/gpu.hpp>
#include <longarm/server.hpp>

#include "base/text.hpp"
#include "c/boundary.hpp"

struct longarm_region {
  longarm::Region region;
};

struct longarm_server {
  longarm::Server server;
  std::vector<std::string> addresses{};  // Written once, before `started` is set.
  std::atomic<bool> started = false;
};

struct longarm_call {
  std::string method;
  longarm::Call call;
};

namespace longarm::c {
namespace {

Access to_access(bool writable) { return writable ? Access::read_write : Access::read; }

Server& server_of(longarm_server* handle) { return required(handle, "server")->server; }

ServerOptions to_server_options(const longarm_server_options* pointer) {
  const auto given = read_options(pointer, "longarm_server_options");
  check_flags(given.flags, LONGARM_ALLOW_ANYONE | LONGARM_HOST_REGISTRY);
  ServerOptions options;
  for (std::size_t index = 0; index < given.listen_count; ++index) {
    options.listen.emplace_back(required(required(given.listen, "listen")[index], "an address in listen"));
  }
  options.token = or_empty(given.token);
  options.allow_anyone = (given.flags & LONGARM_ALLOW_ANYONE) != 0;
  options.host_registry = (given.flags & LONGARM_HOST_REGISTRY) != 0;
  options.name = or_empty(given.name);
  options.registry = or_empty(given.registry);
  options.transport = to_transport(given.transport);
  if (given.threads != 0) options.threads = given.threads;
  if (given.max_clients != 0) options.max_clients = given.max_clients;
  if (given.max_payload != 0) options.max_payload = given.max_payload;
  return options;
}

const void* show(ConstBytes bytes, std::size_t* size) {
  if (size != nullptr) *size = bytes.size();
  return bytes.data();
}

}  // namespace
}  // namespace longarm::c

using namespace longarm;
using namespace longarm::c;

longarm_errc longarm_on_gpu(void* address, size_t size, void* stream, void** marked) {
  return guarded([&] { *required(marked, "marked") = on_gpu(address, size, stream).data(); });
}

longarm_errc longarm_region_create(uint64_t size, bool writable, longarm_region** region) {
  return give(region, [&] { return Region::create(size, to_access(writable)); });
}

longarm_errc longarm_region_load(const char* path, bool writable, longarm_region** region) {
  return give(region, [&] { return Region::load(required(path, "path"), to_access(writable)); });
}

longarm_errc longarm_region_map(const char* path, longarm_region** region) {
  return give(region, [&] { return Region::map(required(path, "path")); });
}

longarm_errc longarm_region_wrap(void* data, size_t size, bool writable, void (*release)(void*), void* context,
                                 longarm_region** region) {
  if (region != nullptr) *region = nullptr;
  std::shared_ptr<const void> owner;
  if (release != nullptr) {
    // A null `context` still needs an owner that isn't null. If `reset` throws, it has called the deleter.
    static const char anything = 0;
    const auto own = [&] { owner.reset(&anything, [release, context](const void*) { release(context); }); };
    if (const longarm_errc code = guarded(own)) return code;
  }
  return give(region, [&] { return Region::wrap(to_bytes(data, size, "data"), to_access(writable), owner); });
}

void* longarm_region_data(const longarm_region* region) {
  return region != nullptr ? region->region.bytes().data() : nullptr;
}

uint64_t longarm_region_size(const longarm_region* region) { return region != nullptr ? region->region.size() : 0; }

void longarm_region_free(longarm_region* region) { delete region; }

longarm_errc longarm_server_new(const longarm_server_options* options, longarm_server** server) {
  return give(server, [&] { return Server(to_server_options(options)); });
}

longarm_errc longarm_server_publish(longarm_server* server, const char* name, const longarm_region* region) {
  return guarded([&] { server_of(server).publish(required(name, "name"), required(region, "region")->region); });
}

longarm_errc longarm_server_unpublish(longarm_server* server, const char* name) {
  return guarded([&] { server_of(server).unpublish(required(name, "name")); });
}

longarm_errc longarm_server_revoke(longarm_server* server, const char* name) {
  return guarded([&] {
    if (!server_of(server).revoke(required(name, "name"))) {
      fail(Errc::not_found, "no region that has or had the name {} is left to revoke", quote(name));
    }
  });
}

longarm_errc longarm_server_handle(longarm_server* server, const char* method, longarm_handler handler, void* context,
                                   bool blocking) {
  return guarded([&] {
    const auto run = [handler = required(handler, "handler"), context](Call call) {
      handler(new longarm_call{std::string(call.method()), std::move(call)}, context);
    };
    server_of(server).handle(required(method, "method"), run, {.blocking = blocking});
  });
}

longarm_errc longarm_server_start(longarm_server* server) {
  return guarded([&] {
    server_of(server).start();  // It succeeds only once.
    server->addresses = server->server.addresses();
    server->started = true;
  });
}

const char* longarm_server_address(const longarm_server* server, size_t index) {
  const bool has_it = server != nullptr && server->started && index < server->addresses.size();
  return has_it ? server->addresses[index].c_str() : nullptr;
}

longarm_errc longarm_server_stop(longarm_server* server) {
  return guarded([&] { server_of(server).stop(); });
}

void longarm_server_free(longarm_server* server) { delete server; }

// A longarm_call is freed as it is answered, so these methods of Call don't throw.

const char* longarm_call_method(const longarm_call* call) { return call != nullptr ? call->method.c_str() : ""; }

const void* longarm_call_args(const longarm_call* call, size_t* size) {
  return show(call != nullptr ? call->call.args() : ConstBytes(), size);
}

const void* longarm_call_input(const longarm_call* call, size_t* size) {
  return show(call != nullptr ? call->call.input().bytes() : Bytes(), size);
}

uint64_t longarm_call_output_space(const longarm_call* call) { return call != nullptr ? call->call.output_space() : 0; }

bool longarm_call_cancelled(const longarm_call* call) { return call == nullptr || call->call.cancelled(); }

longarm_errc longarm_call_reply(longarm_call* call, const void* result, size_t result_size, const void* output,
                                size_t output_size) {
  const std::unique_ptr<longarm_call> owned(call);
  return guarded([&] {
    required(call, "call")
        ->call.reply(to_bytes(result, result_size, "result"), to_bytes(output, output_size, "output"));
  });
}

void longarm_call_fail(longarm_call* call, const char* message) {
  const std::unique_ptr<longarm_call> owned(call);
  if (call != nullptr) guarded([&] { call->call.fail(or_empty(message)); });  // Dropping it fails it in any case.
}
