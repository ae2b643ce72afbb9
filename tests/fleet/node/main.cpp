// A server or copier in a process of its own, for tests to kill and freeze.
//
//   fleet_node REGISTRY serve LISTEN FILE     serves FILE as @origin/data
//   fleet_node REGISTRY freeze-at BYTES       copies @origin/data, and freezes itself once it has that much

#include <unistd.h>

#include <csignal>
#include <iostream>
#include <longarm/longarm.hpp>

int main(int argc, char** argv) try {
  const std::vector<std::string> args(argv + 1, argv + argc);
  if (args.at(1) == "serve") {
    longarm::Server server({.listen = {args.at(2)}, .name = "origin", .registry = args.at(0), .max_clients = 16});
    server.publish("data", longarm::Region::load(args.at(3)));
    server.start();
    pause();
  } else {
    const auto freeze = [&](std::uint64_t copied, std::uint64_t) {
      if (copied >= std::stoull(args.at(2))) raise(SIGSTOP);
    };
    const longarm::Client client({.transport = longarm::Transport::tcp, .registry = args.at(0)});
    return longarm::copy_regions(client, "@origin/data", {.listen = {"127.0.0.1"}, .progress = freeze}).empty() ? 1 : 0;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
