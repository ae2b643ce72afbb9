// Named tokens: what each may see and do, what a key is worth to another, and taking rights away.

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <longarm/store.hpp>
#include <longarm/weights.hpp>
#include <thread>

#include "faults/rogue.hpp"
#include "local/socket.hpp"
#include "support/scene.hpp"

namespace longarm::test {
namespace {

class Teams : public Scene {
 protected:
  Teams() {
    server_options.token = client_options.token = "admin";
    tokens["readers"] = {.secrets = {"reader"}, .read = {"models/*", "scratch", "kv"}, .call = {"echo", "who"}};
    tokens["writers"] = {.secrets = {"writer"}, .read = {"models/open"}, .write = {"scratch", "kv"}};
    server_options.tokens = tokens;
  }

  void publish_all() {
    publish_pattern("models/open", 4096);
    publish_pattern("models/large", 1_MiB);
    scratch = publish_zeros("scratch", 4096);
    secret = publish_pattern("private", 4096, Access::read_write);
  }

  Client client_with(std::string token) {
    ClientOptions options = client_options;
    options.token = std::move(token);
    return Client(options);
  }
  Connection connect_with(std::string token) { return client_with(std::move(token)).connect(address()); }

  static std::vector<std::string> names(const std::vector<RegionInfo>& regions) {
    std::vector<std::string> all;
    all.reserve(regions.size());
    for (const RegionInfo& region : regions) all.push_back(region.name);
    return all;
  }

  NamedTokens tokens;
  Region scratch = Region::create(0);
  Region secret = Region::create(0);
};

using Rights = Teams;
using Strings = std::vector<std::string>;
INSTANTIATE_TEST_SUITE_P(, Rights, testing::ValuesIn(media()), medium_name);

TEST_P(Rights, ATokenReadsAndWritesOnlyWhatItsPatternsName) {
  publish_all();
  const Connection reader = connect_with("reader");
  const Connection writer = connect_with("writer");
  const Bytes bytes = memory(4096, false);
  reader.open("models/open").read(0, bytes);
  EXPECT_TRUE(has_pattern(bytes));
  EXPECT_TRUE(fails(Errc::access_denied, [&] { reader.open("scratch").write(0, bytes); }));
  EXPECT_TRUE(fails(Errc::access_denied, [&] { reader.open("scratch").fetch_add(0, 1); }));
  EXPECT_TRUE(is_zero(scratch.bytes()));
  EXPECT_EQ(reader.open_folder("").regions().back().access, Access::read);
  EXPECT_EQ(writer.open_folder("").regions().back().access, Access::read_write);
  writer.open("scratch").write(0, bytes);
  EXPECT_TRUE(has_pattern(scratch.bytes()));
  EXPECT_TRUE(fails(Errc::not_found, [&] { (void)writer.open("models/large"); }));
  EXPECT_TRUE(fails(Errc::unauthenticated, [&] { connect_with("a guess"); }));
}

TEST_P(Rights, NothingTellsOfWhatATokenMayNotRead) {
  publish_all();
  const RemoteRegion held = connection().open("private");
  const Connection writer = connect_with("writer");
  const Strings own{"models/open", "scratch"};
  EXPECT_EQ(names(writer.list()), own);
  const ServerStatus status = writer.server_status();
  EXPECT_EQ(names(status.regions), own);
  ASSERT_EQ(status.clients.size(), 1U);
  EXPECT_EQ(status.clients[0].token, "writers");
  EXPECT_EQ(status.tokens.size(), 1U);
  EXPECT_TRUE(status.use.empty());
  EXPECT_EQ(names(writer.open_folder("models").regions()), Strings{"open"});

  // A name that is forbidden gets the words of one that doesn't exist.
  std::string forbidden = error_of([&] { (void)writer.open("private"); }).value().what();
  EXPECT_EQ(forbidden.replace(forbidden.find("private"), 7, "nothing"),
            error_of([&] { (void)writer.open("nothing"); }).value().what());
  EXPECT_EQ(forbidden.find("private"), std::string::npos);
  EXPECT_EQ(forbidden.find("large"), std::string::npos);
}

TEST_P(Rights, AHandlerSeesTheTokenAndRunsOnlyForThoseWhoMayCallIt) {
  server().handle("who", [](Call call) { call.reply(call.token()); });
  const Connection reader = connect_with("reader");
  EXPECT_EQ(reader.call("who").result, "readers");
  EXPECT_EQ(connection().call("who").result, "");
  const Bytes payload = memory(100'000, false);
  fill_pattern(payload);
  EXPECT_TRUE(has_pattern(reader.call("echo", {}, {payload, memory(100'000, false)}).output));
  EXPECT_TRUE(fails(Errc::access_denied, [&] { reader.call("park", {}, {.input = payload}); }, {"'readers'"}));
  EXPECT_TRUE(fails(Errc::access_denied, [&] { connect_with("writer").call("who"); }));
  EXPECT_EQ(parked.size(), 0U);
  EXPECT_EQ(server().status().counters.requests_refused, 2U);
}

TEST_P(Rights, AStoreGoesByItsName) {
  const StoreHost host(server(), "kv", 4_MiB);
  const StoreHost other(server(), "hidden", 1_MiB);
  const Store writable(client_with("writer"), address() + "/kv");
  const std::vector<std::byte> value = pattern(200'000);
  writable.put("key", value);
  const Store readable(client_with("reader"), address() + "/kv");
  EXPECT_TRUE(has_pattern(readable.get("key").value()));
  EXPECT_TRUE(fails(Errc::access_denied, [&] { readable.put("key", "other"); }, {"may not write 'kv"}));
  EXPECT_TRUE(fails(Errc::access_denied, [&] { readable.erase("key"); }));
  EXPECT_EQ(writable.get("key").value().size(), value.size());
  EXPECT_EQ(stores(connect_with("reader")).size(), 1U);
  tokens["writers"].call = {"*"};
  server().set_tokens("admin", tokens);
  for (const char* method : {"store.hits:hidden", "store.hits:absent"}) {
    EXPECT_TRUE(fails(Errc::access_denied, [&] { connect_with("writer").call(method); }, {"there is no method"}));
  }
  EXPECT_TRUE(fails(Errc::not_found, [&] { Store(client_with("writer"), address() + "/hidden").put("key", "x"); }));
}

TEST_P(Rights, WeightsGoByTheirName) {
  WeightsPublisher publisher(server(), "models/policy");
  const std::vector<std::byte> values = pattern(4096);
  publisher.publish(std::array{ConstTensor{"w", "U8", {4096}, values}});
  const Bytes into = memory(4096, false);
  Weights(client_with("reader"), address() + "/models/policy").load_into(std::array{Tensor{"w", "U8", {4096}, into}});
  EXPECT_TRUE(has_pattern(into));
  EXPECT_TRUE(fails(Errc::not_found, [&] { Weights(client_with("writer"), address() + "/models/policy"); }));

  tokens["writers"].read = {"models/policy/*"};
  server().set_tokens("admin", tokens);
  const std::uint64_t latest = publisher.publish(std::array{ConstTensor{"w", "U8", {4096}, values}});
  const std::string earlier = address() + "/models/policy@" + std::to_string(latest - 1);
  EXPECT_EQ(Weights(client_with("writer"), earlier).version().number(), latest - 1);
  publish_zeros("models/policy@other/w", 1);
  EXPECT_TRUE(fails(Errc::not_found, [&] { (void)connect_with("writer").open("models/policy@other/w"); }));
}

TEST_P(Rights, ThoseWhoLoseARightAreCutOffAndOthersNoticeNothing) {
  publish_all();
  const RemoteRegion lost = connect_with("writer").open("scratch");
  const RemoteRegion kept = connect_with("reader").open("scratch");
  const std::uint64_t accepted = server().status().counters.connections_accepted;
  tokens["writers"].write = {};
  server().set_tokens("admin", tokens);
  const Bytes bytes = memory(64, false);
  kept.read(0, bytes);
  EXPECT_EQ(server().status().counters.connections_accepted, accepted);
  fill_pattern(bytes);
  EXPECT_TRUE(fails({Errc::stale, Errc::connection_lost}, [&] { lost.write(0, bytes); }));
  EXPECT_TRUE(fails({Errc::stale, Errc::access_denied}, [&] { lost.write(0, bytes); }));
  EXPECT_TRUE(is_zero(scratch.bytes()));

  tokens["heirs"] = {.secrets = {"heir"}, .write = {"scratch"}};
  server().set_tokens("admin", tokens);
  EXPECT_TRUE(fails({Errc::stale, Errc::access_denied}, [&] { lost.write(0, bytes); }));

  tokens.erase("readers");
  tokens["late"] = {.secrets = {"late"}, .write = {"private"}};
  server().set_tokens("admin", tokens);
  EXPECT_TRUE(fails({Errc::stale, Errc::connection_lost, Errc::unauthenticated}, [&] { kept.read(0, bytes); }));
  EXPECT_TRUE(fails(Errc::unauthenticated, [&] { connect_with("reader"); }));
  connect_with("late").open("private").write(0, memory(4096, false));
  EXPECT_TRUE(is_zero(secret.bytes()));
}

TEST_P(Rights, ARegionThatIsRenamedOutOfReachStaysOpenButOpensNoMore) {
  const Region region = publish_pattern("models/open", 4096);
  const Connection reader = connect_with("reader");
  const RemoteRegion held = reader.open("models/open");
  server().publish("private", region);
  server().unpublish("models/open");
  const Bytes bytes = memory(4096, false);
  held.read(0, bytes);
  EXPECT_TRUE(has_pattern(bytes));
  EXPECT_TRUE(fails(Errc::not_found, [&] { (void)reader.open("models/open"); }));
}

TEST_P(Rights, AFolderThatIsOpenUnderTwoNamesCanBeFinishedUnderBoth) {
  const std::map<std::string, Region> files{{"x", Region::create(8)}};
  const Connection reader = connect_with("reader");
  std::vector<Folder> folders;
  for (const char* name : {"models/latest", "models/v1"}) {
    server().publish_folder(name, files);
    folders.push_back(reader.open_folder(name));
  }
  server().publish_folder("models", {});
  for (const Folder& folder : folders) EXPECT_EQ(folder.open("x").size(), 8U);
}

TEST_P(Rights, ARegionWithHundredsOfNamesLosesThemAllWhenItIsRevoked) {
  std::map<std::string, Region> files;
  for (int index = 1000; index < 1600; ++index) files.emplace(std::to_string(index), scratch);
  server().publish_folder("f", files);
  EXPECT_TRUE(server().revoke("f/1000"));
  EXPECT_EQ(server().status().regions.size(), 0U);
}

TEST_P(Rights, AServerThatHasChangedItsSecretIsToBlameForTheRefusal) {
  const Connection reader = connect_with("reader");
  server().set_tokens("admin", {});
  EXPECT_TRUE(
      eventually([&] { return error_of([&] { reader.call("echo"); }).value().errc() == Errc::unauthenticated; }));
  EXPECT_EQ(error_of([&] { reader.call("echo"); }).value().origin(), Origin::server);
  EXPECT_EQ(error_of([&] { connect_with("reader"); }).value().origin(), Origin::caller);
}

TEST_P(Rights, AMistakeChangesNothing) {
  publish_all();
  const RemoteRegion region = connect_with("reader").open("scratch");
  const NamedTokens twins{{"one", {.secrets = {"same"}}}, {"other", {.secrets = {"same"}}}};
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { server().set_tokens("admin", twins); }, {"'one'", "'other'"}));
  region.read(0, memory(8, false));
  EXPECT_TRUE(fails(Errc::unauthenticated, [&] { connect_with("same"); }));
}

TEST_P(Rights, ASecretIsChangedUnderLoadWithNoFailedOperation) {
  publish_all();
  std::atomic<int> newest = 0;
  std::array<std::atomic<int>, 2> in_use{-1, -1};
  const auto secret_of = [](int round) { return round == 0 ? "reader" : "reader " + std::to_string(round); };
  const auto work = [&, at = address()](const std::stop_token& stop, std::atomic<int>& own) {
    std::vector<std::byte> bytes(64_KiB);
    while (!stop.stop_requested()) {
      const int round = newest;
      const std::optional<Error> error = error_of([&] {
        const Connection node = client_with(secret_of(round)).connect(at);
        const RemoteRegion region = node.open("models/large");
        while (newest == round && !stop.stop_requested()) {
          region.read(0, bytes);
          EXPECT_TRUE(has_pattern(bytes));
          EXPECT_EQ(node.call("echo", "hello").result, "hello");
          own = round;
        }
      });
      ASSERT_FALSE(error) << error.value().what();
    }
  };
  const std::jthread first(work, std::ref(in_use[0]));
  const std::jthread second(work, std::ref(in_use[1]));
  for (int round = 1; round <= 3; ++round) {
    ASSERT_TRUE(eventually([&] { return in_use[0] == round - 1 && in_use[1] == round - 1; }, 60s));
    tokens["readers"].secrets = {secret_of(round - 1), secret_of(round)};
    server().set_tokens("admin", tokens);
    newest = round;
    ASSERT_TRUE(eventually([&] { return in_use[0] == round && in_use[1] == round; }, 60s));
    tokens["readers"].secrets = {secret_of(round)};
    server().set_tokens("admin", tokens);
    EXPECT_TRUE(fails(Errc::unauthenticated, [&] { connect_with(secret_of(round - 1)); }));
  }
}

TEST_P(Rights, UseIsCountedByTokenAndName) {
  publish_all();
  const RemoteRegion region = connect_with("writer").open("scratch");
  region.write(0, memory(100, false));
  region.read(0, memory(30, false));
  const bool is_seen = GetParam() == Medium::tcp;
  EXPECT_TRUE(eventually([&] { return server().status().use.at(0).read_bytes == (is_seen ? 30 : 0); }));
  const std::vector<RegionUse> use = server().status().use;
  ASSERT_EQ(use.size(), 1U);
  EXPECT_EQ(std::tuple(use[0].token, use[0].name, use[0].opens), std::tuple("writers", "scratch", 1U));
  EXPECT_EQ(use[0].written_bytes, is_seen ? 100U : 0U);
}

class StolenKeys : public Teams {
 protected:
  static wire::Span span_of(const wire::OpenReply& reply) { return {reply.address, 64, reply.segments.at(0).key}; }

  Rogue owner{carrier()};
  Rogue thief{carrier()};
};

INSTANTIATE_TEST_SUITE_P(, StolenKeys, testing::ValuesIn(media({Medium::tcp})), medium_name);

TEST_P(StolenKeys, AnotherTokensRealKeyIsRefused) {
  publish_all();
  const wire::Span hidden = span_of(owner.open(address(), "private", "admin"));
  ASSERT_TRUE(owner.transfer(fabric::Opcode::read, hidden));
  for (const fabric::Opcode opcode : {fabric::Opcode::read, fabric::Opcode::write}) {
    const wire::Span own = span_of(thief.open(address(), "scratch", "reader"));
    ASSERT_TRUE(thief.transfer(fabric::Opcode::read, own));
    EXPECT_FALSE(thief.transfer(opcode, hidden));
    EXPECT_TRUE(is_zero(thief.memory()));
  }
  EXPECT_TRUE(has_pattern(secret.bytes()));
  EXPECT_TRUE(owner.transfer(fabric::Opcode::read, hidden));
}

TEST_P(StolenKeys, AReaderWritesWithNeitherItsOwnKeyNorAWriters) {
  publish_all();
  const wire::Span writable = span_of(owner.open(address(), "scratch", "writer"));
  fill_pattern(thief.memory());
  EXPECT_FALSE(thief.transfer(fabric::Opcode::write, span_of(thief.open(address(), "scratch", "reader"))));
  thief.enter(address(), "reader");
  EXPECT_FALSE(thief.transfer(fabric::Opcode::write, writable));
  EXPECT_TRUE(is_zero(scratch.bytes()));
  EXPECT_TRUE(owner.transfer(fabric::Opcode::write, writable));
}

TEST_P(StolenKeys, AKeyIsDeadOnceItsRegionIsOutOfReachAndClosed) {
  const Region region = publish_pattern("models/open", 4096);
  const wire::Span kept = span_of(thief.open(address(), "models/open", "reader"));
  server().publish("private", region);
  server().unpublish("models/open");
  EXPECT_TRUE(thief.transfer(fabric::Opcode::read, kept));
  EXPECT_TRUE(eventually([&] {
    thief.enter(address(), "reader");
    return !thief.transfer(fabric::Opcode::read, kept);
  }));
}

TEST_P(StolenKeys, AKeyIsDeadOnceItsRightHasGone) {
  publish_all();
  const wire::Span kept = span_of(thief.open(address(), "scratch", "writer"));
  ASSERT_TRUE(thief.transfer(fabric::Opcode::write, kept));
  tokens["writers"].write = {};
  server().set_tokens("admin", tokens);
  thief.enter(address(), "writer");
  EXPECT_FALSE(thief.transfer(fabric::Opcode::read, kept));
}

class LocalRights : public Teams {
 protected:
  /// Asks by hand, and returns the reply.
  Heard ask_to_map(std::string_view token, std::string_view name) {
    rogue.enter(address(), token);
    const wire::OpenRequest request{.wants_local = true, .name = name, .host = local::host_identity()};
    rogue.send(encoded({.type = wire::MessageType::open, .id = 1}, request));
    return rogue.hear().value();
  }
  Descriptor descriptor_for(std::string_view token, std::string_view name) {
    const wire::LocalOffer offer = ask_to_map(token, name).as<wire::OpenReply>().local;
    const Descriptor socket = local::present_ticket(offer.socket, offer.ticket);
    pollfd answered{socket.get(), POLLIN, 0};
    EXPECT_EQ(poll(&answered, 1, 15'000), 1);
    return std::move(local::receive_descriptors(socket.get()).value().region);
  }
  static bool maps_writable(int fd) {
    void* const bytes = mmap(nullptr, 4096, PROT_READ, MAP_SHARED, fd, 0);
    const bool writable = bytes != MAP_FAILED && mprotect(bytes, 4096, PROT_READ | PROT_WRITE) == 0;
    if (bytes != MAP_FAILED) munmap(bytes, 4096);
    return writable;
  }

  Rogue rogue{Transport::tcp};
};

INSTANTIATE_TEST_SUITE_P(, LocalRights, testing::Values(Medium::local), medium_name);

TEST_P(LocalRights, AReaderGetsNoWritableMappingAndNoneOfAnothersRegion) {
  publish_all();
  EXPECT_TRUE(maps_writable(descriptor_for("writer", "scratch").get()));
  EXPECT_EQ(static_cast<Errc>(ask_to_map("reader", "private").header.status), Errc::not_found);
  const Descriptor readable = descriptor_for("reader", "scratch");
  EXPECT_FALSE(maps_writable(readable.get()));
  EXPECT_LT(pwrite(readable.get(), "x", 1, 0), 0);

  // Root can open anything, so it tries as another user.
  const int inherited = dup(readable.get());
  const std::string path = "/proc/self/fd/" + std::to_string(inherited);
  const pid_t child = fork();
  if (child == 0)
    _exit((geteuid() != 0 || setuid(65534) == 0) && ::open(path.c_str(), O_RDWR) < 0 && errno == EACCES ? 0 : 1);
  int status = -1;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  ::close(inherited);
}

}  // namespace
}  // namespace longarm::test
