// A checkpoint spreads over a fleet. Each mirror copies it and then serves it under the same service name, and a
// reader takes its bytes from all of them at once. Start them in any order.
//
//   07_replicas origin LISTEN FILE
//   07_replicas mirror LISTEN
//   07_replicas read > FILE

#include <unistd.h>

#include <iostream>
#include <longarm/longarm.hpp>

using namespace longarm;

namespace {

void run_origin(const std::string& listen, const std::string& file) {
  Server server({.listen = {listen}, .name = "checkpoint"});
  server.publish("weights", Region::load(file));
  server.start();
  pause();
}

void run_mirror(const std::string& listen) {
  Server server({.listen = {listen}, .name = "checkpoint"});
  for (const auto& [suffix, region] : copy_regions(Client(), "@checkpoint/weights", {.listen = {listen}})) {
    server.publish("weights" + suffix, region);
  }
  server.start();  // Only now is it a replica.
  std::cout << "mirroring" << std::endl;
  pause();
}

void read_from_all() {
  const Client client;
  const Replicas replicas(client, "@checkpoint/weights");
  const RegionInfo& weights = replicas.regions().front();
  const Buffer bytes = client.allocate(weights.size);
  replicas.read(weights, 0, bytes);  // Carries on from the others if one dies.
  if (!(std::cout << ConstBytes(bytes).text() << std::flush)) throw std::runtime_error("cannot write the output");
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> args(argv + 1, argv + argc);
  if (args.size() == 3 && args[0] == "origin") {
    run_origin(args[1], args[2]);
  } else if (args.size() == 2 && args[0] == "mirror") {
    run_mirror(args[1]);
  } else if (args.size() == 1 && args[0] == "read") {
    read_from_all();
  } else {
    std::cerr << "usage: 07_replicas origin LISTEN FILE | mirror LISTEN | read\n";
    return 2;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
