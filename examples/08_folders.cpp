// One thread publishes three versions of a folder, and another follows them. It never sees files of two versions.
//
//   08_folders

#include <future>
#include <iostream>
#include <longarm/longarm.hpp>
#include <thread>

using namespace longarm;

namespace {

Region region_of(std::string_view text) {
  Region region = Region::create(text.size(), Access::read);
  std::ranges::copy(ConstBytes(text), region.bytes().begin());
  region.set_digest();
  return region;
}

void publish_versions(Server& server) {
  for (const std::string version : {"1", "2", "3"}) {
    server.publish_folder("model", {{"config", region_of(version)}, {"layers/0", region_of(version)}});
    std::this_thread::sleep_for(100ms);
  }
}

void follow(const std::string& address) {
  const Connection node = Client().connect(address);
  std::string versions;
  for (std::uint64_t seen = 0; versions != "33";) {
    const Folder model = node.open_folder("model", {.wait = true, .after = seen});  // Sleeps until there is another.
    seen = model.id();
    versions.clear();
    for (const RegionInfo& file : model.regions()) {
      std::string text(file.size, '\0');
      model.open(file.name).read(0, text);  // As it was in this version, whatever has been published since.
      versions += text;
    }
    std::cout << versions << '\n';
  }
}

}  // namespace

int main() try {
  Server server({.listen = {"127.0.0.1:0"}});
  server.start();
  auto publishing = std::async(std::launch::async, publish_versions, std::ref(server));
  follow(server.addresses()[0]);
  publishing.get();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
