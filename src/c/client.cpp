// Clients, connections, open regions and operations.

#include <longarm/client.hpp>
#include <variant>

#include "c/boundary.hpp"

struct longarm_client {
  longarm::Client client;
};

struct longarm_buffer {
  longarm::Buffer buffer;
};

struct longarm_connection {
  longarm::Connection connection;
};

struct longarm_remote {
  longarm::RemoteRegion region;
  std::string transport{to_string(region.transport())};
  std::string fallback_reason = region.fallback_reason();
};

struct longarm_operation {
  std::variant<longarm::Operation<void>, longarm::Operation<longarm::Reply>> running;
  longarm_reply* reply = nullptr;
};

namespace longarm::c {
namespace {

const Client& client_of(const longarm_client* handle) { return required(handle, "client")->client; }
const Connection& connection_of(const longarm_connection* handle) { return required(handle, "connection")->connection; }
const RemoteRegion& region_of(const longarm_remote* handle) { return required(handle, "remote")->region; }

ClientOptions to_client_options(const longarm_client_options* pointer) {
  const auto given = read_options(pointer, "longarm_client_options");
  check_flags(given.flags, LONGARM_SHARED | LONGARM_NO_WAIT | LONGARM_ONE_LINK);
  ClientOptions options;
  options.token = or_empty(given.token);
  options.registry = or_empty(given.registry);
  options.transport = to_transport(given.transport);
  options.timeout = to_wait(given.timeout_ms).timeout.value_or(options.timeout);
  options.shared = (given.flags & LONGARM_SHARED) != 0;
  options.wait_for_server = (given.flags & LONGARM_NO_WAIT) == 0;
  options.all_links = (given.flags & LONGARM_ONE_LINK) == 0;
  return options;
}

Operation<Reply> start_call(const longarm_connection* connection, const char* method,
                            const longarm_call_options* pointer) {
  const auto given = read_options(pointer, "longarm_call_options");
  return connection_of(connection)
      .async_call(required(method, "method"), to_bytes(given.args, given.args_size, "args"),
                  {.input = to_bytes(given.input, given.input_size, "input"),
                   .output = to_bytes(given.output, given.output_space, "output"),
                   .timeout = to_wait(given.timeout_ms).timeout});
}

void store(const Reply& reply, longarm_reply* place) {
  if (place == nullptr) return;
  place->output_size = reply.output.size();
  place->result_size = reply.result.copy(place->result, LONGARM_MAX_ARGS_SIZE);
  place->result[place->result_size] = '\0';
}

void store(std::uint64_t value, std::uint64_t* place) {
  if (place != nullptr) *place = value;
}

}  // namespace
}  // namespace longarm::c

using namespace longarm;
using namespace longarm::c;

longarm_errc longarm_client_new(const longarm_client_options* options, longarm_client** client) {
  return give(client, [&] { return Client(to_client_options(options)); });
}

longarm_errc longarm_client_fd(longarm_client* client, int* fd) {
  return guarded([&] { *required(fd, "fd") = client_of(client).fd(); });
}

longarm_errc longarm_client_poll(longarm_client* client, uint64_t wait_ms) {
  return guarded([&] {
    const Client kept = client_of(client);  // A callback may free the handle.
    wait_ms == 0 ? kept.poll() : kept.wait(to_duration(wait_ms));
  });
}

void longarm_client_free(longarm_client* client) { delete client; }

longarm_errc longarm_client_pin(longarm_client* client, void* data, size_t size, longarm_buffer** buffer) {
  return give(buffer, [&] { return client_of(client).pin(to_bytes(data, size, "data")); });
}

void longarm_buffer_free(longarm_buffer* buffer) { delete buffer; }

longarm_errc longarm_client_connect(longarm_client* client, const char* address, uint64_t timeout_ms,
                                    longarm_connection** connection) {
  return give(connection, [&] {
    return client_of(client).connect(std::string_view(required(address, "address")), to_wait(timeout_ms));
  });
}

longarm_errc longarm_connection_open(longarm_connection* connection, const char* name, bool wait, uint64_t timeout_ms,
                                     longarm_remote** remote) {
  return give(remote, [&] {
    return connection_of(connection)
        .open(required(name, "name"), {.wait = wait, .timeout = to_wait(timeout_ms).timeout});
  });
}

void longarm_connection_free(longarm_connection* connection) { delete connection; }

longarm_errc longarm_open(const char* location, const longarm_client_options* options, longarm_remote** remote) {
  return give(remote, [&] { return longarm::open(required(location, "location"), to_client_options(options)); });
}

uint64_t longarm_remote_size(const longarm_remote* remote) {
  std::uint64_t size = 0;
  if (remote != nullptr) guarded([&] { size = remote->region.size(); });
  return size;
}

const char* longarm_remote_transport(const longarm_remote* remote) {
  return remote != nullptr ? remote->transport.c_str() : "";
}

const char* longarm_remote_fallback_reason(const longarm_remote* remote) {
  return remote != nullptr ? remote->fallback_reason.c_str() : "";
}

void longarm_remote_free(longarm_remote* remote) { delete remote; }

longarm_errc longarm_read(longarm_remote* remote, uint64_t offset, void* into, size_t size, uint64_t timeout_ms) {
  return guarded([&] { region_of(remote).read(offset, to_bytes(into, size, "into"), to_wait(timeout_ms)); });
}

longarm_errc longarm_write(longarm_remote* remote, uint64_t offset, const void* from, size_t size,
                           uint64_t timeout_ms) {
  return guarded([&] { region_of(remote).write(offset, to_bytes(from, size, "from"), to_wait(timeout_ms)); });
}

longarm_errc longarm_fetch_add(longarm_remote* remote, uint64_t offset, uint64_t amount, uint64_t timeout_ms,
                               uint64_t* before) {
  return guarded([&] { store(region_of(remote).fetch_add(offset, amount, to_wait(timeout_ms)), before); });
}

longarm_errc longarm_compare_exchange(longarm_remote* remote, uint64_t offset, uint64_t expected, uint64_t desired,
                                      uint64_t timeout_ms, uint64_t* before) {
  return guarded(
      [&] { store(region_of(remote).compare_exchange(offset, expected, desired, to_wait(timeout_ms)), before); });
}

longarm_errc longarm_connection_call(longarm_connection* connection, const char* method,
                                     const longarm_call_options* options, longarm_reply* reply) {
  return guarded([&] { store(start_call(connection, method, options).wait(), reply); });
}

longarm_errc longarm_async_read(longarm_remote* remote, uint64_t offset, void* into, size_t size, uint64_t timeout_ms,
                                longarm_operation** operation) {
  return give(operation,
              [&] { return region_of(remote).async_read(offset, to_bytes(into, size, "into"), to_wait(timeout_ms)); });
}

longarm_errc longarm_async_write(longarm_remote* remote, uint64_t offset, const void* from, size_t size,
                                 uint64_t timeout_ms, longarm_operation** operation) {
  return give(operation,
              [&] { return region_of(remote).async_write(offset, to_bytes(from, size, "from"), to_wait(timeout_ms)); });
}

longarm_errc longarm_connection_async_call(longarm_connection* connection, const char* method,
                                           const longarm_call_options* options, longarm_reply* reply,
                                           longarm_operation** operation) {
  const longarm_errc code = give(operation, [&] { return start_call(connection, method, options); });
  if (code == LONGARM_OK) (*operation)->reply = reply;
  return code;
}

bool longarm_operation_done(const longarm_operation* operation) {
  bool done = true;
  if (operation != nullptr) {
    guarded([&] { done = std::visit([](const auto& running) { return running.done(); }, operation->running); });
  }
  return done;
}

longarm_errc longarm_operation_on_ready(longarm_operation* operation, void (*callback)(longarm_operation*, void*),
                                        void* context) {
  return guarded([&] {
    const auto ready = [run = required(callback, "callback"), operation, context] { run(operation, context); };
    std::visit([&](auto& running) { running.on_ready(ready); }, required(operation, "operation")->running);
  });
}

longarm_errc longarm_operation_cancel(longarm_operation* operation) {
  return guarded(
      [&] { std::visit([](auto& running) { running.cancel(); }, required(operation, "operation")->running); });
}

// The operation leaves its handle first, and loses its callback, which could otherwise free the handle during the wait.
longarm_errc longarm_operation_wait(longarm_operation* operation) {
  return guarded([&] {
    auto running = std::move(required(operation, "operation")->running);
    std::visit([](auto& taken) { taken.on_ready([] {}); }, running);
    if (auto* const call = std::get_if<Operation<Reply>>(&running)) return store(call->wait(), operation->reply);
    std::get<Operation<void>>(running).wait();
  });
}

void longarm_operation_free(longarm_operation* operation) { delete operation; }
