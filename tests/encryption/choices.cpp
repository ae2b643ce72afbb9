// When a connection is encrypted, and with which key. Between hosts, see tests/links.

#include "base/file_stamp.hpp"
#include "encryption/pair.hpp"

namespace longarm::test {
namespace {

using Encryption = EncryptedPair;

TEST_F(Encryption, IsUsedOnOneHostIfEitherEndSaysAlways) {
  for (const Encrypt at_server : {Encrypt::automatic, Encrypt::always, Encrypt::never}) {
    server_options.encrypt = at_server;
    const std::string address = start();
    for (const Encrypt at_client : {Encrypt::automatic, Encrypt::always, Encrypt::never}) {
      options.encrypt = at_client;
      const Connection connection = Client(options).connect(address);
      const bool expected = at_server == Encrypt::always || at_client == Encrypt::always;
      EXPECT_EQ(connection.info().encrypted, expected) << to_string(at_server) << " and " << to_string(at_client);
      const ServerStatus status = connection.server_status();
      EXPECT_EQ(status.encrypt, at_server);
      EXPECT_GT(std::ranges::count(status.clients, expected, &ConnectionInfo::encrypted), 0);
      EXPECT_EQ(status.counters.refused_other + status.counters.refused_unauthenticated, 0U);
    }
  }
}

TEST_F(Encryption, AlwaysNeedsATokenAndTcp) {
  EXPECT_TRUE(fails(Errc::invalid_argument, [] { Client({.encrypt = Encrypt::always}); }, {"longarm token"}));
  EXPECT_TRUE(fails(Errc::invalid_argument, [] { Server({.encrypt = Encrypt::always}); }, {"longarm token"}));
  options.transport = Transport::rdma;
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { return Client(options); }, {"RDMA"}));
  server_options.encrypt = Encrypt::always;
  start();
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { server->set_tokens(""); }, {"always"}));
}

TEST_F(Encryption, LeavesLocalRegionsMapped) {
  options.transport = Transport::automatic;
  const Connection connection = Client(options).connect(start());
  EXPECT_EQ(connection.open("secret-region").transport(), Transport::local);
  EXPECT_TRUE(connection.info().encrypted);
}

TEST_F(Encryption, NamesAWrongOrMissingToken) {
  server_options.token = "another";
  EXPECT_TRUE(fails(Errc::unauthenticated, [&] { return Client(options).connect(start()); }, {"wrong token"}));
  EXPECT_EQ(server->status().counters.refused_unauthenticated, 1U);
  server_options.token = "";
  EXPECT_TRUE(fails(Errc::unauthenticated, [&] { return Client(options).connect(start()); }, {"has no token"}));
}

TEST_F(Encryption, FollowsNamedTokensAndTheirRotation) {
  server_options.tokens = {{"team", {.secrets = {"old", "new"}, .call = {"whose"}}}};
  const std::string address = start();
  server->handle("whose", [](Call call) { call.reply(call.token()); });
  const auto connect = [&](const char* token) {
    options.token = token;
    return Client(options).connect(address);
  };
  const Connection by_old = connect("old");
  const Connection by_new = connect("new");
  EXPECT_EQ(by_old.call("whose").result, "team");
  EXPECT_TRUE(fails({Errc::not_found, Errc::access_denied}, [&] { return by_new.open("secret-region"); }));

  server->set_tokens("shared", {{"team", {.secrets = {"new", "newer"}, .call = {"whose"}}}});
  EXPECT_TRUE(fails({Errc::connection_lost, Errc::unauthenticated}, [&] { by_old.call("whose"); }));
  EXPECT_TRUE(fails(Errc::unauthenticated, [&] { connect("old"); }));
  EXPECT_EQ(by_new.call("whose").result, "team");
  EXPECT_EQ(connect("newer").call("whose").result, "team");
}

TEST_F(Encryption, SurvivesAMappedFileThatIsCutShort) {
  const std::string address = start();
  const ScratchFile file(pattern(16_MiB));
  server->publish("file", Region::map(file.path()));
  Relay relay(address, 1_MiB, [&] { std::filesystem::resize_file(file.path(), 0); });
  buffer.resize(16_MiB);
  const Client client(options);
  EXPECT_TRUE(fails({Errc::stale, Errc::connection_lost},
                    [&] { client.connect(relay.address()).open("file").read(0, buffer); }));
  EXPECT_EQ(client.connect(address).call("echo", "alive").result, "alive");
}

}  // namespace
}  // namespace longarm::test
