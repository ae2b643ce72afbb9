// Three ways to have several operations in flight on one thread: waiting for all, callbacks and coroutines.
// It takes no arguments, and starts a server of its own.

#include <array>
#include <iostream>
#include <longarm/longarm.hpp>

using namespace longarm;

namespace {

void write_two_at_once(const RemoteRegion& board) {
  auto first = board.async_write(64, "long");
  auto second = board.async_write(68, "arm");
  wait_all(first, second);
}

void read_with_a_callback(const Client& client, const RemoteRegion& board) {
  std::string text(7, '\0');
  bool ended = false;
  board.async_read(64, text).on_done([&](const Result<void>& result) {
    std::cout << "read: " << (result ? text : result.error().what()) << '\n';
    ended = true;
  });
  while (!ended) client.wait();  // Callbacks run only inside wait() and poll().
}

/// Takes its handle by value, since it goes on after its caller's statement has ended.
Operation<std::string> take_a_ticket(Connection node) {
  const RemoteRegion board = co_await node.async_open("board");
  const std::string number = std::to_string(co_await board.async_fetch_add(0, 1));
  const Reply reply = co_await node.async_call("greet", number);
  co_return reply.result;
}

}  // namespace

int main() try {
  Server server({.listen = {"127.0.0.1:0"}});
  server.publish("board", Region::create(4_KiB));
  server.handle("greet", [](Call call) { call.reply("hello, ticket " + std::string(call.args().text())); });
  server.start();

  const Client client;
  const Connection node = client.connect(server.addresses().front());
  const RemoteRegion board = node.open("board");
  write_two_at_once(board);
  read_with_a_callback(client, board);

  std::array tickets{take_a_ticket(node), take_a_ticket(node), take_a_ticket(node)};
  for (Operation<std::string>& ticket : tickets) std::cout << ticket.wait() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
