#pragma once

#include <gtest/gtest.h>

#include <longarm/longarm.hpp>

#include "support/checks.hpp"
#include "support/relay.hpp"

namespace longarm::test {

/// A server on loopback with a region of the pattern, and the options of a client that insists on encryption.
class EncryptedPair : public testing::Test {
 protected:
  static constexpr std::size_t size = 300'000;

  /// Returns its address.
  std::string start() {
    fill_pattern(region.bytes());
    server.emplace(server_options);
    server->publish("secret-region", region);
    server->start();
    return server->addresses().at(0);
  }

  ServerOptions server_options{
      .listen = {"127.0.0.1:0"}, .token = "shared", .name{}, .threads = 1, .max_clients = 1000};
  ClientOptions options{.token = "shared", .transport = Transport::tcp, .timeout = 15s, .encrypt = Encrypt::always};
  Region region = Region::create(size);
  std::optional<Server> server;
  std::vector<std::byte> buffer = std::vector<std::byte>(size);
};

}  // namespace longarm::test
