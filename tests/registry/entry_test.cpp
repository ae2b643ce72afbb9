#include "registry/entry.hpp"

#include <longarm/log.hpp>
#include <random>

#include "registry/etcd_url.hpp"
#include "registry/stage.hpp"

namespace longarm::stage {
namespace {

constexpr std::string_view fixture_key = "origin@00c0ffee12345678";

std::string fixture_with(std::string_view old_text, std::string_view new_text) {
  std::string text = read_file(FIXTURES "/version-1.json");
  return text.replace(text.find(old_text), old_text.size(), new_text);
}

TEST(Entry, VersionOneIsReadAndWrittenAsStored) {
  const std::string stored = read_file(FIXTURES "/version-1.json");
  const registry::Entry found = registry::decode_entry(fixture_key, stored).value();
  EXPECT_EQ(found.service.name, "origin");
  EXPECT_EQ(found.service.server_id, 0xc0ffee12345678U);
  EXPECT_EQ(found.service.addresses, (std::vector<std::string>{"10.0.0.7:7471", "[fd00::7]:7471"}));
  EXPECT_EQ(found.joined, 1767225600000000U);
  EXPECT_EQ(registry::encode_entry(found), stored);
}

TEST(Entry, UnknownFieldsAreIgnored) {
  EXPECT_TRUE(registry::decode_entry(fixture_key, fixture_with("{", "{\r\n \"zone\": {\"rack\": [4]}, ")));
}

TEST(Entry, ANewerVersionIsSkippedWithALogLine) {
  std::string logged;
  set_log_sink([&](LogLevel, std::string_view line) { logged = line; });
  EXPECT_FALSE(registry::decode_entry(fixture_key, R"({"version": 2, "all": "different"})"));
  set_log_sink({});
  EXPECT_TRUE(mentions(logged, "version 2"));
}

TEST(Entry, MalformedOnesAreSkipped) {
  std::string many;
  for (int count = 0; count < 100; ++count) many += "\"a:1\",";
  for (const std::string& text :
       {std::string(), std::string("[]"), std::string(8000, '[') + std::string(8000, ']'),
        fixture_with("{", "{" + std::string(registry::max_entry_size, ' ')), fixture_with(":1}", ":\"1\"}"),
        fixture_with(":1}", ":-1}"), fixture_with("origin", "other"), fixture_with("00c0", "zzc0"),
        fixture_with("10.0.0.7:7471", "@origin"), fixture_with("10.0.0.7:7471", "host:99999"),
        fixture_with("10.0.0.7", "\\u001b[2J"), fixture_with("[\"10", "[" + many + "\"10")}) {
    EXPECT_FALSE(registry::decode_entry(fixture_key, text)) << text.substr(0, 200);
  }
}

TEST(Entry, DamageNeverYieldsAnotherServer) {
  std::mt19937 random(1);
  const std::string stored = read_file(FIXTURES "/version-1.json");
  for (int round = 0; round < 2000; ++round) {
    std::string text = stored;
    text[random() % text.size()] = static_cast<char>(random());
    if (const auto found = registry::decode_entry(fixture_key, text)) {
      EXPECT_EQ(registry::entry_key(found->service), fixture_key) << text;
    }
  }
}

TEST(ServiceName, MustFitAnAddressAndAFileName) {
  for (const char* name : {"a", "job-17.worker_3", "..", "größe", "a:b"}) registry::check_service_name(name);
  for (const std::string& name :
       std::vector<std::string>{"", "a/b", "@a", "a b", "a\n", "\xff", std::string(129, 'a')}) {
    EXPECT_TRUE(fails(Errc::invalid_argument, [&] { registry::check_service_name(name); }));
  }
}

TEST(RegistryUrl, TakesMembersAndAPrefixAsPeopleTypeThem) {
  const auto url = registry::EtcdUrl::parse("ETCD://one, two:99 ,[::1]:7,/team/a/");
  ASSERT_EQ(url.members.size(), 3U);
  EXPECT_EQ(url.members[0].port, 2379);
  EXPECT_EQ(url.members[1].host, "two");
  EXPECT_EQ(url.members[2].host, "::1");
  EXPECT_EQ(url.key_prefix, "/team/a/services/");
  EXPECT_EQ(registry::EtcdUrl::parse("etcd://one/").key_prefix, "/longarm/services/");
}

TEST(RegistryUrl, MistakesAreNamed) {
  for (const auto& mistake :
       std::vector<std::pair<std::string, std::string>>{{"http://localhost:2379", "is not a registry"},
                                                        {"etcd:localhost", "is not a registry"},
                                                        {"etcd://", "names no host"},
                                                        {"etcd://localhost:x", "localhost:x"},
                                                        {"etcd://localhost,etcd://localhost", "second scheme"},
                                                        {"etcd://localhost?cacert=/dev/null", "use etcds://"},
                                                        {"etcds://localhost?ca=/dev/null", "choose from cacert"},
                                                        {"etcds://localhost?cert=/dev/null", "both cert= and key="},
                                                        {"etcds://localhost?cacert=/no/such/file", "/no/such/file"}}) {
    EXPECT_TRUE(fails(Errc::invalid_argument, [&] { registry::open(mistake.first); }, {mistake.second}));
  }

  const auto with_password = [] { registry::open("etcd://me:hush@localhost"); };
  EXPECT_FALSE(mentions(test::error_of(with_password).value().what(), "hush"));
}

}  // namespace
}  // namespace longarm::stage
