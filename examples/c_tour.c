// Longarm from C: a server with a region and a handler, and a client that writes, reads and calls.
#include <ctype.h>
#include <longarm/longarm.h>
#include <stdio.h>
#include <stdlib.h>

static void check(longarm_errc code) {
  if (code == LONGARM_OK) return;
  fprintf(stderr, "%s\n", longarm_last_error());
  exit(1);
}

static void shout(longarm_call* call, void* context) {
  (void)context;
  size_t size = 0;
  const unsigned char* args = longarm_call_args(call, &size);
  char upper[LONGARM_MAX_ARGS_SIZE];
  for (size_t i = 0; i < size; ++i) upper[i] = (char)toupper(args[i]);
  longarm_call_reply(call, upper, size, NULL, 0);
}

int main(void) {
  const char* listen[] = {"127.0.0.1:0"};
  longarm_server_options options = {.size = sizeof options, .listen = listen, .listen_count = 1};
  longarm_server* server = NULL;
  longarm_region* region = NULL;
  check(longarm_server_new(&options, &server));
  check(longarm_region_create(4096, true, &region));
  check(longarm_server_publish(server, "board", region));
  check(longarm_server_handle(server, "shout", shout, NULL, false));
  check(longarm_server_start(server));

  longarm_client* client = NULL;
  longarm_connection* node = NULL;
  longarm_remote* board = NULL;
  check(longarm_client_new(NULL, &client));
  check(longarm_client_connect(client, longarm_server_address(server, 0), 0, &node));
  check(longarm_connection_open(node, "board", false, 0, &board));

  char text[5];
  check(longarm_write(board, 64, "hello", 5, 0));
  check(longarm_read(board, 64, text, sizeof text, 0));

  longarm_call_options call = {.size = sizeof call, .args = text, .args_size = sizeof text};
  longarm_reply reply;
  check(longarm_connection_call(node, "shout", &call, &reply));
  printf("%s, by %s\n", reply.result, longarm_remote_transport(board));

  longarm_remote_free(board);
  longarm_connection_free(node);
  longarm_client_free(client);
  longarm_server_free(server);
  longarm_region_free(region);
  return 0;
}
