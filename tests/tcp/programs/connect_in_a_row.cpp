// Connects over tcp, opens a region, reads from it and leaves, again and again. A stall is a timeout, and fails.
// Usage: connect_in_a_row ADDRESS REGION COUNT

#include <fmt/core.h>

#include <array>
#include <longarm/longarm.hpp>

int main(int count, char** words) try {
  using namespace longarm;
  using Clock = std::chrono::steady_clock;
  const std::vector<std::string> args(words + 1, words + count);
  ClientOptions options;
  options.transport = Transport::tcp;
  options.timeout = 5s;
  Client client(options);

  std::chrono::duration<double> slowest{};
  for (int left = std::stoi(args.at(2)); left > 0; --left) {
    const auto start = Clock::now();
    std::array<std::byte, 64> bytes{};
    client.connect(args[0]).open(args[1]).read(0, bytes);
    slowest = std::max<std::chrono::duration<double>>(slowest, Clock::now() - start);
  }
  fmt::print("{} connections; the slowest took {:.3f} s\n", args[2], slowest.count());
} catch (const std::exception& error) {
  fmt::print(stderr, "connect_in_a_row: {}\n", error.what());
  return 1;
}
