// Four threads share one client, and each fills a column of a matrix. Then the program makes operations of its own,
// with `then` and a `Promise`. It takes no arguments, and starts a server of its own.

#include <array>
#include <future>
#include <iostream>
#include <longarm/longarm.hpp>
#include <numeric>
#include <thread>

using namespace longarm;

namespace {

using Cell = std::uint64_t;
constexpr std::size_t rows = 100;
constexpr std::size_t columns = 4;

void publish_matrix(Server& server) {
  const auto cells = std::make_shared<std::vector<Cell>>(rows * columns);
  server.publish("matrix", Region::wrap(*cells, Access::read_write, cells));  // The last argument is the owner.
}

void label_slowly(Call call) {
  std::this_thread::sleep_for(50ms);
  call.reply("the sum is " + std::string(call.args().text()));
}

void fill_column(const RemoteRegion& matrix, std::size_t column) {
  const std::vector<Cell> values(rows, column + 1);
  matrix.write_strided(column * sizeof(Cell), {{rows, columns * sizeof(Cell)}}, values);
}

Operation<Cell> async_sum(const RemoteRegion& matrix) {
  const auto cells = std::make_shared<std::vector<Cell>>(rows * columns);
  return matrix.async_read(0, *cells).then([cells] { return std::reduce(cells->begin(), cells->end()); });
}

void print_label(const Client& client, const Connection& node, Cell sum) {
  const Promise<std::string> promise(client);
  Operation<Reply> reply = promise.operation().then([node](const std::string& text) {
    return node.async_call("label", text);  // The chain ends with this call's outcome.
  });
  const std::jthread formatter([promise, sum] { promise.set_value(std::to_string(sum)); });
  std::cout << reply.wait().result << '\n';
}

}  // namespace

int main() try {
  Server server({.listen = {"127.0.0.1:0"}});
  publish_matrix(server);
  server.handle("label", label_slowly, {.blocking = true});
  server.start();

  const Client client({.shared = true});
  const Connection node = client.connect(server.addresses().front());
  const RemoteRegion matrix = node.open("matrix");
  std::array<std::future<void>, columns> threads;
  for (std::size_t column = 0; column < columns; ++column) {
    threads.at(column) = std::async(std::launch::async, fill_column, matrix, column);
  }
  for (std::future<void>& thread : threads) thread.get();

  print_label(client, node, async_sum(matrix).wait());
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
