#pragma once
// The servers of @cache/kv, each in a process of its own.

#include <map>

#include "registry/stage.hpp"
#include "support/scene.hpp"

namespace longarm::stage {

class Cluster : public testing::Test {
 protected:
  void SetUp() override {
    std::filesystem::create_directory(registry_);
    while (keys.size() < 1200) keys.push_back("key" + std::to_string(keys.size()));
  }

  [[nodiscard]] Client client(Duration timeout = 30s) const {
    return Client({.transport = Transport::tcp, .timeout = timeout, .registry = registry_});
  }

  static std::string address(unsigned number) { return fmt::format("{}:{}", test::own_loopback(), 24100 + number); }

  /// A way to the registry for one process alone, which `cut_off` breaks. It leads to `target`, if that is given.
  std::string route(const std::string& name, const std::string& target = {}) {
    std::filesystem::create_symlink(target.empty() ? registry_ : target, scratch_ / "next");
    std::filesystem::rename(scratch_ / "next", scratch_ / name);
    return scratch_ / name;
  }
  void cut_off(const std::string& name) { route(name, "/dev/null"); }

  /// Its route is named for its address.
  void start(unsigned number, std::uint64_t capacity = 4_MiB) {
    std::vector<std::string> words{STORE_NODE, route(address(number)), "serve", address(number),
                                   std::to_string(capacity)};
    if (immutable) words.push_back(std::to_string(copies));
    nodes[number].emplace(words);
    const std::uint64_t id = client().connect(address(number)).info().server_id;
    EXPECT_TRUE(
        eventually([&] { return std::ranges::count(client().services("cache"), id, &ServiceInfo::server_id) > 0; }));
  }

  /// Uses the store until it has that many servers that answer.
  [[nodiscard]] static bool comes_to_use(const Store& store, std::ptrdiff_t count) {
    return eventually([&] {
      static_cast<void>(store.get("any"));
      return std::ranges::count_if(store.servers(), [](const auto& one) { return one.transport.has_value(); }) == count;
    });
  }

  StoreStatus status_of(unsigned number) { return stores(client().connect(address(number))).at(0); }
  std::uint64_t keys_on(unsigned number) { return status_of(number).keys; }

  void fill(const Store& store) {
    std::vector<KeyValue> items;
    items.reserve(keys.size());
    for (const std::string& key : keys) items.push_back({key, key});
    store.put_many(items);
  }
  /// Every value is checked too.
  std::uint64_t misses(const Store& store) {
    const auto values = store.get_many(keys);
    for (std::size_t index = 0; index < keys.size(); ++index)
      EXPECT_EQ(values[index].value_or(keys[index]), keys[index]);
    return std::ranges::count(values, std::optional<std::string>());
  }

  bool immutable = false;
  unsigned copies = 1;
  Scratch scratch_;
  std::string registry_ = scratch_ / "names";
  std::vector<std::string> keys;
  std::map<unsigned, std::optional<Program>> nodes;
};

}  // namespace longarm::stage
