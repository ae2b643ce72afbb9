// Publishes a directory, finds its server through the service, and syncs it into another directory.
// Usage: 12_directories SOURCE MIRROR

#include <iostream>
#include <longarm/longarm.hpp>

using namespace longarm;

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: 12_directories SOURCE MIRROR");
  const std::filesystem::path source = argv[1];
  const std::filesystem::path mirror = argv[2];

  Server server({.listen = {"127.0.0.1:0"}, .name = "origin"});
  server.publish_directory("files", source);
  server.start();

  const Client client;
  const Service origin(client, "@origin");
  for (const ServiceInfo& each : origin.servers()) std::cout << origin.connect(each).list().size() << " regions\n";

  const SyncResult result = sync(client, "@origin/files", mirror);
  std::cout << "fetched " << result.fetched << " files\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
