// What each operation on names costs among 1,000 and among 100,000 of them, and a server's memory after a million
// changes. The two servers take turns. Usage: names_bench [CHANGES]

#include <malloc.h>

#include <algorithm>
#include <cstdio>
#include <functional>
#include <longarm/longarm.hpp>
#include <vector>

namespace {

using namespace longarm;
using Clock = std::chrono::steady_clock;

struct Site {
  explicit Site(int names) : server({.listen = {"127.0.0.1:0"}, .threads = 1}) {
    server.start();
    for (int name = 0; name < names; ++name) server.publish("all/" + std::to_string(name), fresh());
    node.emplace(Client({.transport = Transport::tcp}).connect(server.addresses().at(0)));
  }
  Region fresh() { return Region::wrap(bytes, Access::read); }
  std::map<std::string, Region> ten() {
    std::map<std::string, Region> regions;
    for (int member = 0; member < 10; ++member) regions.emplace(std::to_string(member), fresh());
    return regions;
  }

  std::array<char, 64> bytes{};
  Server server;
  std::optional<Connection> node;
};

double microseconds_of(const std::function<void()>& step) {
  const Clock::time_point start = Clock::now();
  step();
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

/// `measure` sets its scene, and returns the time of the operation alone.
void compare(const char* title, std::array<Site, 2>& sites, int rounds, const std::function<double(Site&)>& measure) {
  std::array<std::vector<double>, 2> times;
  for (int round = 0; round < 2 * rounds; ++round) times.at(round % 2).push_back(measure(sites.at(round % 2)));
  for (auto& each : times) std::ranges::sort(each);
  const double few = times[0].at(rounds / 2);
  const double many = times[1].at(rounds / 2);
  std::printf("| %s | %.1f | %.1f | %.2f |\n", title, few, many, many / few);
}

void compare_operations() {
  std::array sites{Site(1000), Site(100'000)};
  std::puts("| Operation | Among 1,000 (µs) | Among 100,000 (µs) | Ratio |\n|---|--:|--:|--:|");
  const auto with_one = [&](const char* title, const std::function<void(Site&, const Region&)>& step) {
    compare(title, sites, 501, [&](Site& site) {
      const Region region = site.fresh();
      site.server.publish("all/500x", region);
      return microseconds_of([&] { step(site, region); });
    });
  };
  with_one("`publish` over a name", [](Site& site, const Region&) { site.server.publish("all/500x", site.fresh()); });
  with_one("`unpublish`", [](Site& site, const Region&) { site.server.unpublish("all/500x"); });
  with_one("`revoke` by name", [](Site& site, const Region&) { site.server.revoke("all/500x"); });
  with_one("`revoke` by region", [](Site& site, const Region& region) { site.server.revoke(region); });
  with_one("`publish_folder` of 10",
           [](Site& site, const Region&) { site.server.publish_folder("all/w", site.ten()); });
  with_one("`open`", [](Site& site, const Region&) { (void)site.node->open("all/500"); });
  with_one("`open` of an unknown name",
           [](Site& site, const Region&) { (void)site.node->async_open("none").result(); });
  compare("`revoke` with a holder", sites, 51, [](Site& site) {
    site.server.publish("all/500x", site.fresh());
    const RemoteRegion held = open(site.server.addresses().at(0) + "/all/500x", {.transport = Transport::tcp});
    return microseconds_of([&] { site.server.revoke("all/500x"); });
  });
  compare("`list`, for each name", sites, 5, [](Site& site) {
    std::size_t names = 0;
    const double time = microseconds_of([&] { names = site.node->list().size(); });
    return time / static_cast<double>(names);
  });
}

void show_memory(long changes) {
  Site site(1000);
  std::puts("\n| Changes | Heap in use (KiB) |\n|--:|--:|");
  for (long change = 0; change <= changes; change += 4) {
    const std::string name = "new/" + std::to_string(change);
    site.server.publish(name, site.fresh());
    if (change % 256 == 0) (void)site.node->open(name);
    if (change % 8 == 0) {
      site.server.unpublish(name);
    } else {
      site.server.revoke(name);
    }
    site.server.publish("all/" + std::to_string(change % 1000), site.fresh());
    site.server.publish_folder("w", {{name, site.fresh()}});
    if (change % (changes / 16 * 4) == 0) {
      const struct mallinfo2 heap = mallinfo2();
      std::printf("| %ld | %zu |\n", change, (heap.uordblks + heap.hblkhd) / 1024);
    }
  }
}

}  // namespace

int main(int count, char** arguments) try {
  compare_operations();
  show_memory(std::max(16L, count > 1 ? std::stol(arguments[1]) : 1'000'000));
} catch (const std::exception& error) {
  std::fprintf(stderr, "names: %s\n", error.what());
  return 1;
}
