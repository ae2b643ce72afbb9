// Hosts a bucket, pushes a directory into it, and replaces a folder in one step.
// Usage: 13_buckets SOURCE KEPT

#include <iostream>
#include <longarm/longarm.hpp>

using namespace longarm;

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: 13_buckets SOURCE KEPT");
  const std::filesystem::path source = argv[1];
  const std::filesystem::path kept = argv[2];

  Server server({.listen = {"127.0.0.1:0"}});
  const BucketHost host(server, "models", 1_GiB, {.dir = kept});
  server.start();
  const std::string location = server.addresses().at(0) + "/models";

  const Client client;
  const PushResult pushed = push(client, source, location + "/site");
  const Bucket models(client, location);
  models.put("notes.txt", "any bytes");
  const Upload folder = models.upload("smol");
  folder.put("config.json", "{}");
  folder.commit();

  std::cout << "sent " << pushed.sent << " files, and the bucket has " << host.status().files << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
