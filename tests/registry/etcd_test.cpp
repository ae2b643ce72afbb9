#include <httplib.h>

#include <atomic>

#include "base/base64.hpp"
#include "registry/contract.hpp"
#include "registry/entry.hpp"

namespace longarm::stage {
namespace {

/// Whether a new client finds exactly these servers within the 15 s that are promised.
bool found_again(const std::string& url, const Ids& wanted) {
  const auto reader = registry::open(url);
  return eventually(
      [&] {
        try {
          Ids ids = ids_in(*reader);
          std::sort(ids.begin(), ids.end());
          return ids == wanted;
        } catch (const Error&) {
          return false;
        }
      },
      15s);
}

/// Makes NAME.pem and NAME.key, for the cluster's address, signed by the authority in ca.pem unless it is one.
void make_certificate(const Scratch& folder, const std::string& name, bool authority, const std::string& more = {}) {
  std::string command = fmt::format(
      "cd {0} && openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN={1} "
      "-keyout {1}.key -out {1}.pem",
      folder / "", name);
  if (!authority) command += " -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:" + test::own_loopback();
  command += more;
  ASSERT_EQ(Program({"sh", "-c", command}, folder / "log").wait(), 0) << read_file(folder / "log");
}

TEST(Etcd, ListsWhatIsAnnouncedAndSkipsWhatIsNoEntry) {
  EtcdCluster etcd;
  etcd.start();
  expect_a_working_registry(etcd.url());

  const std::string stored = read_file(FIXTURES "/version-1.json");
  etcd.etcdctl({"put", "/longarm/services/origin@00c0ffee12345678", stored});
  etcd.etcdctl({"put", "/longarm/services/origin@0000000000000001", stored});
  etcd.etcdctl({"put", "/longarm/services/origin@0000000000000002", R"({"version": 2})"});
  etcd.etcdctl({"put", "/longarm/services/junk", std::string(100'000, '[')});
  EXPECT_EQ(ids_in(*registry::open(etcd.url())), Ids{0xc0ffee12345678});
  expect_a_working_registry(etcd.url() + "/another/team");
}

TEST(Etcd, TlsChecksBothSides) {
  const Scratch files;
  make_certificate(files, "ca", true);
  make_certificate(files, "stranger", true);
  make_certificate(files, "member", false);
  make_certificate(files, "client", false);
  const auto trust = [&](const std::string& name) { return "?cacert=" + files / name + ".pem"; };
  const auto show = [&](const std::string& name) { return fmt::format("&cert={0}.pem&key={0}.key", files / name); };
  const auto refusal = [](const std::string& url) {
    return std::string(test::error_of([&] { registry::open(url)->list("", false); }).value().what());
  };

  EtcdCluster etcd(1, &files);
  const std::string settings = trust("ca") + show("client");
  etcd.start(settings);
  expect_a_working_registry(etcd.url() + settings);
  EXPECT_TRUE(mentions(refusal(etcd.url() + trust("ca")), "client certificate"));
  EXPECT_TRUE(mentions(refusal(etcd.url() + trust("ca") + show("stranger")), "client certificate"));
  EXPECT_TRUE(mentions(refusal(etcd.url() + trust("stranger") + show("client")), "not trusted"));
  EXPECT_TRUE(mentions(refusal(etcd.url() + "?cert=" + files / "ca.pem&key=" + files / "client.key"), "its key"));
  EXPECT_TRUE(mentions(refusal("etcd://" + EtcdCluster::address(0)), "etcds://"));

  // Writing to a kept connection whose peer has died must not raise SIGPIPE, which would end this test.
  const auto used = registry::open(etcd.url() + settings);
  auto dropped = registry::open(etcd.url() + settings);
  used->list("", false);
  dropped->list("", false);
  etcd.stop();
  EXPECT_TRUE(fails(Errc::registry, [&] { used->list("", false); }, {"cannot connect"}));
  dropped.reset();
}

TEST(Etcd, AGatewayThatIsOffComesWithItsRemedy) {
  EtcdCluster etcd;
  etcd.flags = {"--enable-grpc-gateway=false"};
  EXPECT_TRUE(mentions(etcd.start_and_be_refused(), "enable-grpc-gateway: true"));
}

TEST(Etcd, AGatewayThatTlsOrAuthenticationStopsComesWithItsRemedy) {
  const Scratch files;
  make_certificate(files, "ca", true);
  make_certificate(files, "client", false);
  make_certificate(files, "member", false, " -addext extendedKeyUsage=serverAuth");
  const std::string settings = fmt::format("?cacert={0}ca.pem&cert={0}client.pem&key={0}client.key", files / "");
  EtcdCluster etcd(1, &files);
  EXPECT_TRUE(mentions(etcd.start_and_be_refused(settings), "clientAuth"));

  make_certificate(files, "member", false);
  etcd.start(settings);
  for (std::vector<std::string> words : {std::vector<std::string>{"user", "add", "root:secret"}, {"auth", "enable"}}) {
    words.insert(words.end(),
                 {"--cacert", files / "ca.pem", "--cert", files / "client.pem", "--key", files / "client.key"});
    etcd.etcdctl(words);
  }
  EXPECT_TRUE(
      fails(Errc::registry, [&] { registry::open(etcd.url() + settings)->list("", false); }, {"400", "auth disable"}));
}

// A stand-in for etcd 3.7, which leaves the lease out of an answer to `keys_only`.
TEST(EtcdFaults, AnEntryThatIsThereIsNotWrittenAgain) {
  std::atomic<int> renewals = 0;
  std::atomic<int> puts = 0;
  httplib::Server gateway;
  gateway.set_keep_alive_timeout(1);
  gateway.Post("/v3/.*", [&](const httplib::Request& request, httplib::Response& response) {
    if (request.path == "/v3/kv/put") ++puts;
    if (request.path == "/v3/lease/keepalive") ++renewals;
    const std::string lease =
        request.body.find("keys_only") == std::string::npos
            ? R"("lease": "7", "value": ")" + to_base64(registry::encode_entry({entry("a", 1)})) + '"'
            : "";
    response.set_content(fmt::format(R"({{"header": {{}}, "ID": "7", "TTL": "10", "kvs": [{{{}}}]}})", lease),
                         "application/json");
  });
  const int port = gateway.bind_to_any_port("127.0.0.1");
  const std::jthread serving([&] { gateway.listen_after_bind(); });
  auto held = announce(registry::open(fmt::format("etcd://127.0.0.1:{}", port)), entry("a", 1));
  EXPECT_TRUE(eventually([&] { return renewals > 0; }));
  held.reset();  // It waits for the renewal that is under way.
  EXPECT_EQ(puts, 1);
  gateway.stop();
}

TEST(EtcdFaults, AnEntryAppearsWhenEtcdStartsAndAfterItRestartsEmpty) {
  EtcdCluster etcd;
  const auto writer = registry::open(etcd.url());
  EXPECT_TRUE(fails(Errc::registry, [&] { writer->list("", false); }, {etcd.url()}));
  const auto held = announce(writer, entry("a", 1));
  etcd.start();
  ASSERT_TRUE(found_again(etcd.url(), {1}));
  etcd.start();
  ASSERT_TRUE(found_again(etcd.url(), {1}));
  EXPECT_EQ(etcd.etcdctl({"del", "--prefix", "/longarm"}), "1\n");
  EXPECT_TRUE(found_again(etcd.url(), {1}));
}

TEST(EtcdFaults, EntriesOutliveTheMemberThatTheyWereMadeThrough) {
  EtcdCluster etcd(3);
  etcd.start();
  const auto writer = registry::open(etcd.url());
  const auto before = announce(writer, entry("a", 1));
  etcd.member(0).freeze();  // Worse than dead: it still accepts connections.
  const TimePoint lost = Clock::now();
  const auto after = announce(writer, entry("a", 2));
  EXPECT_TRUE(found_again(etcd.url(), {1, 2}));

  etcd.member(0).kill();
  std::this_thread::sleep_until(lost + 12s);  // A lease that wasn't renewed has run out by now.
  EXPECT_EQ(ids_in(*registry::open(etcd.url())).size(), 2U);
}

}  // namespace
}  // namespace longarm::stage
