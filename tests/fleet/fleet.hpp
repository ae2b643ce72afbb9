#pragma once

#include <cstring>
#include <future>
#include <list>
#include <longarm/longarm.hpp>

#include "registry/stage.hpp"

namespace longarm::stage {

/// Bytes in which no two words, and no two seeds, are alike.
inline std::string noise(std::size_t size, std::uint64_t seed) {
  std::vector<std::uint64_t> words(size / 8 + 1);
  std::uint64_t next = seed << 40U;
  for (std::uint64_t& word : words) word = ++next * 0x9e3779b97f4a7c15;
  return {reinterpret_cast<const char*>(words.data()), size};
}

/// Servers of the service `origin`, and clients, with a registry of their own.
class Fleet : public testing::Test {
 protected:
  [[nodiscard]] Client client(Duration timeout = 30s) const {
    return Client({.transport = Transport::tcp, .timeout = timeout, .registry = registry_});
  }

  [[nodiscard]] ServerOptions named(std::string name, std::string listen = "127.0.0.1:0") const {
    return {
        .listen = {std::move(listen)}, .name = std::move(name), .registry = registry_, .threads = 1, .max_clients = 16};
  }

  std::string file_of(std::string_view contents) {
    std::string file = scratch_ / std::to_string(files_++);
    write_file(file, contents);
    return file;
  }

  Region loaded(std::string_view contents) { return Region::load(file_of(contents)); }

  Server& serve(const std::map<std::string, Region>& regions) {
    Server& server = servers_.emplace_back(named("origin"));
    for (const auto& [name, region] : regions) server.publish(name, region);
    server.start();
    return server;
  }

  /// Serves `contents` as `data` from another process, and returns once that is registered.
  Program& serve_apart(std::string_view contents) {
    const std::size_t before = client().services("origin").size();
    Program& child = children_.emplace_back(
        std::vector<std::string>{FLEET_NODE, registry_, "serve", "127.0.0.1:0", file_of(contents)});
    EXPECT_EQ(client().services("origin", {.wait_for = before + 1}).size(), before + 1);
    return child;
  }

  static std::string read_whole(const Replicas& replicas, std::size_t index = 0) {
    const RegionInfo& region = replicas.regions().at(index);
    std::string bytes(region.size, '\0');
    replicas.read(region, 0, bytes);
    return bytes;
  }

  Scratch scratch_;
  std::string registry_ = scratch_ / "names";
  std::size_t files_ = 0;
  std::list<Server> servers_;
  std::list<Program> children_;
};

}  // namespace longarm::stage
