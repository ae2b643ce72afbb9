// The C interface, from C. Usage: c_test TRANSPORT [HOST]
#define _POSIX_C_SOURCE 200809L
#include <longarm/longarm.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXPECT(condition) expect((condition), #condition, __LINE__)
#define OK(call) EXPECT((call) == LONGARM_OK)
#define FAILS(call, code, words) EXPECT((call) == (code) && strstr(longarm_last_error(), (words)) != NULL)

static void expect(bool holds, const char* text, int line) {
  if (holds) return;
  fprintf(stderr, "c_test.c:%d: %s\n  the last error: %s\n", line, text, longarm_last_error());
  _exit(1);
}

enum { region_size = 1 << 20 };
static longarm_client_options client_options = {.size = sizeof client_options};
static longarm_server* server;
static longarm_region* scratch;
static longarm_client* client;
static longarm_connection* node;
static char sent[region_size], received[region_size];

static longarm_remote* open_region(const char* name) {
  longarm_remote* remote = NULL;
  OK(longarm_connection_open(node, name, false, 0, &remote));
  return remote;
}

static void transfers_and_atomics_reach_the_servers_memory(void) {
  longarm_remote* remote = open_region("scratch");
  longarm_buffer* pinned = NULL;
  OK(longarm_client_pin(client, sent, sizeof sent, &pinned));
  EXPECT(longarm_remote_size(remote) == region_size && longarm_region_size(scratch) == region_size);
  EXPECT(strcmp(longarm_remote_transport(remote), client_options.transport) == 0);
  OK(longarm_write(remote, 0, sent, sizeof sent, 0));
  EXPECT(memcmp(longarm_region_data(scratch), sent, sizeof sent) == 0);
  OK(longarm_read(remote, 7, received, 1000, UINT64_MAX));
  EXPECT(memcmp(received, sent + 7, 1000) == 0);
  OK(longarm_read(remote, 0, NULL, 0, 0));
  FAILS(longarm_read(remote, region_size, received, 1, 0), LONGARM_OUT_OF_RANGE, "scratch");

  uint64_t word = 40;
  OK(longarm_write(remote, 8, &word, sizeof word, 0));
  OK(longarm_fetch_add(remote, 8, 2, 0, NULL));
  OK(longarm_compare_exchange(remote, 8, 42, 7, 0, &word));
  EXPECT(word == 42);
  OK(longarm_fetch_add(remote, 8, 0, 0, &word));
  EXPECT(word == 7);
  longarm_buffer_free(pinned);
  longarm_remote_free(remote);
}

static void files_are_served_read_only(void) {
  char path[] = "c_test-XXXXXX";
  const int file = mkstemp(path);
  EXPECT(file >= 0 && write(file, "contents", 8) == 8 && close(file) == 0);
  for (int mapped = 0; mapped < 2; ++mapped) {
    longarm_region* region = NULL;
    OK(mapped ? longarm_region_map(path, &region) : longarm_region_load(path, false, &region));
    OK(longarm_server_publish(server, "file", region));
    longarm_region_free(region);
    char location[100];
    snprintf(location, sizeof location, "%s/file", longarm_server_address(server, 0));
    longarm_remote* remote = NULL;
    // Not every device can serve a mapped file.
    OK(longarm_open(location, mapped ? NULL : &client_options, &remote));
    OK(longarm_read(remote, 0, received, 8, 0));
    EXPECT(memcmp(received, "contents", 8) == 0);
    FAILS(longarm_write(remote, 0, "x", 1, 0), LONGARM_ACCESS_DENIED, "file");
    longarm_remote_free(remote);
    OK(longarm_server_unpublish(server, "file"));
    FAILS(longarm_connection_open(node, "file", false, 0, &remote), LONGARM_NOT_FOUND, "file");
    EXPECT(remote == NULL);
  }
  EXPECT(unlink(path) == 0);
  longarm_region* missing = NULL;
  FAILS(longarm_region_load(path, false, &missing), LONGARM_NOT_FOUND, path);
}

static void count(void* counter) { atomic_fetch_add((atomic_int*)counter, 1); }

static void wrapped_memory_is_released_once_after_a_revoke(void) {
  static atomic_int released;
  longarm_region* region = NULL;
  FAILS(longarm_region_wrap(NULL, 8, false, count, &released, &region), LONGARM_INVALID_ARGUMENT, "data is NULL");
  EXPECT(released == 1);
  OK(longarm_region_wrap(sent, 100, false, count, &released, &region));
  OK(longarm_server_publish(server, "wrapped", region));
  longarm_region_free(region);
  char location[100];
  snprintf(location, sizeof location, "%s/wrapped", longarm_server_address(server, 0));
  longarm_remote* remote = NULL;
  OK(longarm_open(location, NULL, &remote));
  EXPECT(strlen(longarm_remote_fallback_reason(remote)) > 0);
  OK(longarm_read(remote, 0, received, 100, 0));
  EXPECT(memcmp(received, sent, 100) == 0 && released == 1);
  OK(longarm_server_revoke(server, "wrapped"));
  EXPECT(longarm_read(remote, 0, received, 100, 0) != LONGARM_OK);
  for (int waited = 0; released == 1 && waited < 30000; ++waited) poll(NULL, 0, 1);
  EXPECT(released == 2);
  FAILS(longarm_server_revoke(server, "wrapped"), LONGARM_NOT_FOUND, "wrapped");
  longarm_remote_free(remote);
}

static void mirror(longarm_call* call, void* context) {
  size_t size = 0;
  const void* input = longarm_call_input(call, &size);
  const char* method = longarm_call_method(call);
  if (longarm_call_output_space(call) < size) {
    longarm_call_fail(call, context);
  } else {
    OK(longarm_call_reply(call, method, strlen(method), input, size));
  }
}

static void linger(longarm_call* call, void* started) {
  count(started);
  while (!longarm_call_cancelled(call)) poll(NULL, 0, 1);
  longarm_call_fail(call, NULL);
}

static void calls_carry_payloads_and_errors(void) {
  static char complaint[] = "no room";
  OK(longarm_server_handle(server, "mirror", mirror, complaint, false));
  longarm_call_options options = {.size = sizeof options, .input = sent, .input_size = 99999};
  FAILS(longarm_connection_call(node, "mirror", &options, NULL), LONGARM_HANDLER_FAILED, "no room");
  EXPECT(longarm_last_error_may_have_run());
  FAILS(longarm_connection_call(node, "other", NULL, NULL), LONGARM_UNKNOWN_METHOD, "other");
  EXPECT(!longarm_last_error_may_have_run());

  options.output = memset(received, 0, sizeof received);
  options.output_space = sizeof received;
  longarm_reply reply;
  longarm_operation* operation = NULL;
  OK(longarm_connection_async_call(node, "mirror", &options, &reply, &operation));
  OK(longarm_operation_wait(operation));
  EXPECT(reply.output_size == 99999 && memcmp(received, sent, 99999) == 0);
  EXPECT(reply.result_size == 6 && strcmp(reply.result, "mirror") == 0);
  FAILS(longarm_operation_wait(operation), LONGARM_INVALID_ARGUMENT, "taken");
  longarm_operation_free(operation);

  options = (longarm_call_options){.size = sizeof options, .args = sent, .args_size = LONGARM_MAX_ARGS_SIZE};
  OK(longarm_connection_call(node, "echo", &options, &reply));
  EXPECT(reply.result_size == LONGARM_MAX_ARGS_SIZE && memcmp(reply.result, sent, reply.result_size) == 0);
}

static void calls_can_be_cancelled_and_time_out(void) {
  static atomic_int started;
  OK(longarm_server_handle(server, "linger", linger, &started, true));
  longarm_operation* operation = NULL;
  OK(longarm_connection_async_call(node, "linger", NULL, NULL, &operation));
  while (started == 0) OK(longarm_client_poll(client, 1));
  EXPECT(!longarm_operation_done(operation));
  OK(longarm_operation_cancel(operation));
  EXPECT(longarm_operation_wait(operation) == LONGARM_CANCELLED);
  longarm_operation_free(operation);
  const longarm_call_options options = {.size = sizeof options, .timeout_ms = 50};
  FAILS(longarm_connection_call(node, "linger", &options, NULL), LONGARM_TIMED_OUT, "linger");
}

static void finish(longarm_operation* operation, void* left) {
  EXPECT(longarm_operation_done(operation));
  OK(longarm_operation_wait(operation));
  longarm_operation_free(operation);
  --*(int*)left;
}

static void an_event_loop_drives_operations_through_the_descriptor(void) {
  longarm_remote* remote = open_region("scratch");
  struct pollfd watched = {.events = POLLIN};
  OK(longarm_client_fd(client, &watched.fd));
  memset(received, 0, sizeof received);
  for (int reading = 0; reading < 2; ++reading) {
    int left = 0;
    for (size_t at = 0; at < region_size; at += 65536, ++left) {
      longarm_operation* operation = NULL;
      OK(reading ? longarm_async_read(remote, at, received + at, 65536, 0, &operation)
                 : longarm_async_write(remote, at, sent + at, 65536, 0, &operation));
      OK(longarm_operation_on_ready(operation, finish, &left));
    }
    while (left > 0) {
      EXPECT(poll(&watched, 1, 30000) == 1);
      OK(longarm_client_poll(client, 0));
    }
  }
  EXPECT(memcmp(received, sent, sizeof sent) == 0);

  int left = 1;
  longarm_operation* waited_for = NULL;
  OK(longarm_async_read(remote, 0, received, 8, 0, &waited_for));
  OK(longarm_operation_on_ready(waited_for, finish, &left));
  OK(longarm_operation_wait(waited_for));
  OK(longarm_client_poll(client, 0));
  EXPECT(left == 1);
  longarm_operation_free(waited_for);
  longarm_remote_free(remote);
}

static void options_of_other_releases_work_or_are_refused(void) {
  longarm_client* made = NULL;
  longarm_client_options older = {.size = offsetof(longarm_client_options, transport), .transport = "not read"};
  OK(longarm_client_new(&older, &made));
  longarm_client_free(made);

  struct {
    longarm_client_options known;
    uint64_t later;
  } newer = {.known = {.size = sizeof newer}};
  OK(longarm_client_new(&newer.known, &made));
  longarm_client_free(made);
  newer.later = 1;
  FAILS(longarm_client_new(&newer.known, &made), LONGARM_NOT_SUPPORTED, "upgrade");
  EXPECT(made == NULL);

  longarm_client_options wrong = {.size = 0};
  FAILS(longarm_client_new(&wrong, &made), LONGARM_INVALID_ARGUMENT, "sizeof(longarm_client_options)");
  wrong = (longarm_client_options){.size = sizeof wrong, .flags = 64};
  FAILS(longarm_client_new(&wrong, &made), LONGARM_NOT_SUPPORTED, "0x40");
  wrong = (longarm_client_options){.size = sizeof wrong, .transport = "pigeon"};
  FAILS(longarm_client_new(&wrong, &made), LONGARM_INVALID_ARGUMENT, "pigeon");
}

static void null_is_an_error_and_not_a_crash(void) {
  longarm_connection* connection = node;
  FAILS(longarm_client_connect(client, NULL, 0, &connection), LONGARM_INVALID_ARGUMENT, "address is NULL");
  EXPECT(connection == NULL);
  FAILS(longarm_client_new(NULL, NULL), LONGARM_INVALID_ARGUMENT, "NULL");
  FAILS(longarm_read(NULL, 0, received, 1, 0), LONGARM_INVALID_ARGUMENT, "remote is NULL");
  FAILS(longarm_server_publish(server, "name", NULL), LONGARM_INVALID_ARGUMENT, "region is NULL");
  FAILS(longarm_server_handle(server, "name", NULL, NULL, false), LONGARM_INVALID_ARGUMENT, "handler is NULL");
  FAILS(longarm_operation_wait(NULL), LONGARM_INVALID_ARGUMENT, "operation is NULL");
  EXPECT(longarm_server_address(NULL, 0) == NULL && longarm_server_address(server, 99) == NULL);
  longarm_operation_free(NULL);
  longarm_region* huge = NULL;
  FAILS(longarm_region_create(UINT64_MAX / 4, true, &huge), LONGARM_HOST_LIMIT, "region");
}

static void a_stopped_server_is_unreachable_and_handles_go_in_any_order(void) {
  longarm_remote* remote = open_region("scratch");
  longarm_client_free(client);
  longarm_connection_free(node);
  longarm_region_free(scratch);
  OK(longarm_read(remote, 0, received, 8, 0));
  OK(longarm_server_stop(server));
  char location[100];
  snprintf(location, sizeof location, "%s/scratch", longarm_server_address(server, 0));
  longarm_server_free(server);
  longarm_remote_free(remote);
  client_options.flags = LONGARM_NO_WAIT | LONGARM_SHARED;
  EXPECT(longarm_open(location, &client_options, &remote) == LONGARM_UNREACHABLE);
}

int main(int count_of_arguments, char** arguments) {
  EXPECT(count_of_arguments >= 2 && strlen(longarm_version()) >= 5);
  for (size_t i = 0; i < sizeof sent; ++i) sent[i] = (char)(i * 2654435761U >> 13);
  char address[64];
  snprintf(address, sizeof address, "%s:0", count_of_arguments > 2 ? arguments[2] : "127.0.0.1");
  const char* listen[] = {address};
  const longarm_server_options options = {
      .size = sizeof options, .listen = listen, .listen_count = 1, .flags = LONGARM_ALLOW_ANYONE};
  client_options.transport = arguments[1];
  OK(longarm_server_new(&options, &server));
  OK(longarm_region_create(region_size, true, &scratch));
  OK(longarm_server_publish(server, "scratch", scratch));
  OK(longarm_server_start(server));
  OK(longarm_client_new(&client_options, &client));
  OK(longarm_client_connect(client, longarm_server_address(server, 0), 0, &node));

  transfers_and_atomics_reach_the_servers_memory();
  files_are_served_read_only();
  wrapped_memory_is_released_once_after_a_revoke();
  calls_carry_payloads_and_errors();
  calls_can_be_cancelled_and_time_out();
  an_event_loop_drives_operations_through_the_descriptor();
  options_of_other_releases_work_or_are_refused();
  null_is_an_error_and_not_a_crash();
  a_stopped_server_is_unreachable_and_handles_go_in_any_order();
  return 0;
}
