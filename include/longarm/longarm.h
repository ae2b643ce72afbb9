#ifndef LONGARM_LONGARM_H
#define LONGARM_LONGARM_H
// Longarm from C11: named memory regions and calls with bulk data, over RDMA, TCP or shared memory.
//
// Each function does what its C++ namesake does. One that can fail returns a `longarm_errc`; if it makes a handle, it
// then gives NULL. Handles keep their parents alive, so they may be freed in any order, and freeing NULL does nothing.
// Options may be NULL, and a field or a `timeout_ms` that is 0 or NULL means the default.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/// As `longarm::Errc`, in error.hpp.
typedef enum longarm_errc {
  LONGARM_OK = 0,
  LONGARM_INVALID_ARGUMENT = 1,
  LONGARM_NOT_FOUND = 2,
  LONGARM_OUT_OF_RANGE = 3,
  LONGARM_ACCESS_DENIED = 4,
  LONGARM_TIMED_OUT = 5,
  LONGARM_CANCELLED = 6,
  LONGARM_CONNECTION_LOST = 7,
  LONGARM_UNREACHABLE = 8,
  LONGARM_STALE = 9,
  LONGARM_SERVER_FULL = 10,
  LONGARM_UNAUTHENTICATED = 11,
  LONGARM_PROTOCOL = 12,
  LONGARM_NO_DEVICE = 13,
  LONGARM_DEVICE_LIMIT = 14,
  LONGARM_HOST_LIMIT = 15,
  LONGARM_ADDRESS_IN_USE = 16,
  LONGARM_UNKNOWN_METHOD = 17,
  LONGARM_HANDLER_FAILED = 18,
  LONGARM_TOO_LARGE = 19,
  LONGARM_OUTPUT_TOO_SMALL = 20,
  LONGARM_REGISTRY = 21,
  LONGARM_CORRUPT = 22,
  LONGARM_SYSTEM = 23,
  LONGARM_NOT_SUPPORTED = 24,
  LONGARM_CLOSED = 25
} longarm_errc;

/// The message of this thread's last error: one line that names the cause and the remedy. Valid until its next one.
const char* longarm_last_error(void);
/// Whether the call or atomic that gave that error may have run on the server.
bool longarm_last_error_may_have_run(void);
/// Such as "1.0.0".
const char* longarm_version(void);

typedef struct longarm_region longarm_region;
typedef struct longarm_server longarm_server;
typedef struct longarm_call longarm_call;
typedef struct longarm_client longarm_client;
typedef struct longarm_buffer longarm_buffer;
typedef struct longarm_connection longarm_connection;
typedef struct longarm_remote longarm_remote;
typedef struct longarm_operation longarm_operation;

// ---- GPU memory. ----

/// Sets `*marked` to a pointer that stands for CUDA device memory in transfers, payloads and `longarm_region_wrap`. It
/// may be offset, but never followed. Operations start after the work then queued on `stream`, a `cudaStream_t`.
longarm_errc longarm_on_gpu(void* address, size_t size, void* stream, void** marked);

// ---- Regions: memory that a server can publish. `writable` is about clients. ----

/// Zeroed memory.
longarm_errc longarm_region_create(uint64_t size, bool writable, longarm_region** region);
/// A copy of a file.
longarm_errc longarm_region_load(const char* path, bool writable, longarm_region** region);
/// The file's page cache itself, read-only.
longarm_errc longarm_region_map(const char* path, longarm_region** region);
/// Memory that the program owns. `release(context)` runs once, on any thread, when nothing can touch it any more, even
/// if this fails. With no `release`, keep the memory until `longarm_server_revoke` returns or the server has stopped.
longarm_errc longarm_region_wrap(void* data, size_t size, bool writable, void (*release)(void* context), void* context,
                                 longarm_region** region);
void* longarm_region_data(const longarm_region* region);
uint64_t longarm_region_size(const longarm_region* region);
void longarm_region_free(longarm_region* region);

// ---- Servers, which work from any thread. ----

typedef struct longarm_server_options {
  size_t size;                ///< `sizeof(longarm_server_options)`.
  const char* const* listen;  ///< `host`, `host:port` or `[ipv6]:port`; port 0 picks a free one.
  size_t listen_count;
  const char* token;
  const char* name;  ///< The service name to register under.
  const char* registry;
  const char* transport;  ///< "auto", "local", "rdma" or "tcp".
  uint32_t threads;
  uint32_t max_clients;
  uint64_t max_payload;
  uint64_t flags;  ///< LONGARM_ALLOW_ANYONE and LONGARM_HOST_REGISTRY, or 0.
} longarm_server_options;

/// With no token, lets in every user of this host, and allows listening beyond loopback.
#define LONGARM_ALLOW_ANYONE 1U
/// Makes the server a registry, which others name as `longarm://ADDRESS`.
#define LONGARM_HOST_REGISTRY 2U

longarm_errc longarm_server_new(const longarm_server_options* options, longarm_server** server);
longarm_errc longarm_server_publish(longarm_server* server, const char* name, const longarm_region* region);
longarm_errc longarm_server_unpublish(longarm_server* server, const char* name);
/// Returns when no client can touch what has or had this name. LONGARM_NOT_FOUND if nothing was left to cut off.
longarm_errc longarm_server_revoke(longarm_server* server, const char* name);

/// It owns the call, and answers it once, now or later and from any thread.
typedef void (*longarm_handler)(longarm_call* call, void* context);
/// The handler runs on several threads at once, and may block only if `blocking`. Keep `context` until the server
/// stops.
longarm_errc longarm_server_handle(longarm_server* server, const char* method, longarm_handler handler, void* context,
                                   bool blocking);

/// Returns once clients can connect.
longarm_errc longarm_server_start(longarm_server* server);
/// One of the `host:port` that it was started on, valid until it is freed; NULL past the last.
const char* longarm_server_address(const longarm_server* server, size_t index);
longarm_errc longarm_server_stop(longarm_server* server);
/// Stops it first.
void longarm_server_free(longarm_server* server);

// ---- A call, as its handler sees it. What these point to is valid until it is answered. ----

const char* longarm_call_method(const longarm_call* call);
const void* longarm_call_args(const longarm_call* call, size_t* size);
const void* longarm_call_input(const longarm_call* call, size_t* size);
uint64_t longarm_call_output_space(const longarm_call* call);
bool longarm_call_cancelled(const longarm_call* call);
/// Copies the result and the output, and frees the call whatever it returns.
longarm_errc longarm_call_reply(longarm_call* call, const void* result, size_t result_size, const void* output,
                                size_t output_size);
/// Gives the client LONGARM_HANDLER_FAILED with this message, and frees the call.
void longarm_call_fail(longarm_call* call, const char* message);

// ---- Clients. One, with all its handles, belongs to one thread at a time unless it is LONGARM_SHARED. ----

typedef struct longarm_client_options {
  size_t size;  ///< `sizeof(longarm_client_options)`.
  const char* token;
  const char* registry;
  const char* transport;  ///< "auto", "local", "rdma" or "tcp".
  uint64_t timeout_ms;
  uint64_t flags;  ///< Any of LONGARM_SHARED, LONGARM_NO_WAIT and LONGARM_ONE_LINK.
} longarm_client_options;

/// Lets any number of threads use the client and its handles at once.
#define LONGARM_SHARED 1U
/// A connection that nobody accepts fails at once, and isn't tried until the timeout.
#define LONGARM_NO_WAIT 2U
/// Large transfers keep to the address that was named.
#define LONGARM_ONE_LINK 4U

longarm_errc longarm_client_new(const longarm_client_options* options, longarm_client** client);
/// A descriptor that is readable whenever `longarm_client_poll` has work. It stays the client's.
longarm_errc longarm_client_fd(longarm_client* client, int* fd);
/// Moves the operations on and runs their callbacks. It first waits up to `wait_ms` for one to end; 0 doesn't wait.
longarm_errc longarm_client_poll(longarm_client* client, uint64_t wait_ms);
void longarm_client_free(longarm_client* client);

/// Pins memory until the buffer is freed, so that transfers on rdma use any part of it with no copy.
longarm_errc longarm_client_pin(longarm_client* client, void* data, size_t size, longarm_buffer** buffer);
void longarm_buffer_free(longarm_buffer* buffer);

/// To `host`, `host:port`, `[ipv6]:port` or `@service`.
longarm_errc longarm_client_connect(longarm_client* client, const char* address, uint64_t timeout_ms,
                                    longarm_connection** connection);
/// With `wait`, an unknown name is waited for.
longarm_errc longarm_connection_open(longarm_connection* connection, const char* name, bool wait, uint64_t timeout_ms,
                                     longarm_remote** remote);
void longarm_connection_free(longarm_connection* connection);
/// Opens `ADDRESS/NAME` on a client of its own.
longarm_errc longarm_open(const char* location, const longarm_client_options* options, longarm_remote** remote);

// ---- A region that is open on a server. ----

uint64_t longarm_remote_size(const longarm_remote* remote);
/// "local", "rdma" or "tcp".
const char* longarm_remote_transport(const longarm_remote* remote);
/// Why it did not get a transport that is preferred; empty if it did.
const char* longarm_remote_fallback_reason(const longarm_remote* remote);
void longarm_remote_free(longarm_remote* remote);

longarm_errc longarm_read(longarm_remote* remote, uint64_t offset, void* into, size_t size, uint64_t timeout_ms);
longarm_errc longarm_write(longarm_remote* remote, uint64_t offset, const void* from, size_t size, uint64_t timeout_ms);
/// These act on 8 aligned bytes. `before` gets what was there, unless it is NULL.
longarm_errc longarm_fetch_add(longarm_remote* remote, uint64_t offset, uint64_t amount, uint64_t timeout_ms,
                               uint64_t* before);
longarm_errc longarm_compare_exchange(longarm_remote* remote, uint64_t offset, uint64_t expected, uint64_t desired,
                                      uint64_t timeout_ms, uint64_t* before);

// ---- Calls, as the client makes them. ----

/// The most bytes in a call's arguments, and in its result.
#define LONGARM_MAX_ARGS_SIZE 1024

typedef struct longarm_call_options {
  size_t size;  ///< `sizeof(longarm_call_options)`.
  const void* args;
  size_t args_size;
  const void* input;
  size_t input_size;
  void* output;
  size_t output_space;
  uint64_t timeout_ms;
} longarm_call_options;

typedef struct longarm_reply {
  size_t output_size;
  size_t result_size;
  char result[LONGARM_MAX_ARGS_SIZE + 1];  ///< A NUL follows it.
} longarm_reply;

/// `reply` may be NULL.
longarm_errc longarm_connection_call(longarm_connection* connection, const char* method,
                                     const longarm_call_options* options, longarm_reply* reply);

// ---- Operations. Keep their memory alive and untouched until they have ended, and `reply` until the wait. ----

longarm_errc longarm_async_read(longarm_remote* remote, uint64_t offset, void* into, size_t size, uint64_t timeout_ms,
                                longarm_operation** operation);
longarm_errc longarm_async_write(longarm_remote* remote, uint64_t offset, const void* from, size_t size,
                                 uint64_t timeout_ms, longarm_operation** operation);
/// `longarm_operation_wait` fills `reply`.
longarm_errc longarm_connection_async_call(longarm_connection* connection, const char* method,
                                           const longarm_call_options* options, longarm_reply* reply,
                                           longarm_operation** operation);

/// This makes no progress: waiting and polling do.
bool longarm_operation_done(const longarm_operation* operation);
/// Has `callback` run inside a later poll or wait of the client, once the operation has ended. It may wait for the
/// operation and free it. It doesn't run if that is done first.
longarm_errc longarm_operation_on_ready(longarm_operation* operation,
                                        void (*callback)(longarm_operation* operation, void* context), void* context);
/// Asks it to end soon.
longarm_errc longarm_operation_cancel(longarm_operation* operation);
/// Waits until it has ended, and returns its outcome. Once only.
longarm_errc longarm_operation_wait(longarm_operation* operation);
/// If it hasn't ended, this cancels it and waits, so that nothing touches its memory afterwards.
void longarm_operation_free(longarm_operation* operation);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
