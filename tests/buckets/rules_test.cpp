// What a bucket allows, which doesn't depend on the transport.

#include <fstream>
#include <future>
#include <random>

#include "buckets/calls.hpp"
#include "buckets/scene.hpp"

namespace longarm::test {
namespace {

namespace fs = std::filesystem;

class BucketRules : public BucketScene {
 protected:
  Tree on_disk() {
    Tree tree;
    for (auto at = fs::recursive_directory_iterator(scratch / "disk"); at != fs::recursive_directory_iterator(); ++at) {
      if (at->path().filename() == ".longarm-bucket") at.disable_recursion_pending();
      if (!at->is_regular_file()) continue;
      std::getline(std::ifstream(at->path()), tree[at->path().lexically_relative(scratch / "disk")], '\0');
    }
    return tree;
  }

  /// Starts an upload as a client that checks nothing would.
  void begin_raw(const Bucket& bucket, std::uint64_t id, std::string_view name, std::uint64_t room) {
    std::string args;
    wire::append(args, buckets::Request::begin, id, true, room);
    wire::append_text(args, name);
    connection().call(buckets::method_of(bucket.name()), args);
  }
  void send_raw(const Bucket& bucket, std::uint64_t id, std::uint64_t number, buckets::Request request,
                ConstBytes input = {}) {
    std::string args;
    wire::append(args, request, id, number);
    connection().call(buckets::method_of(bucket.name()), args, {.input = input});
  }
  static std::string file_record(std::string_view name) {
    std::string record;
    wire::append(record, buckets::Record::file, false, UINT64_MAX);
    wire::append_text(record, name);
    return record;
  }
};
INSTANTIATE_TEST_SUITE_P(, BucketRules, testing::Values(Medium::tcp), medium_name);

TEST_P(BucketRules, AFullBucketRefusesBeforeBytesMoveAndEvictsNothing) {
  for (const Bucket& bucket : host_both(1_MiB)) {
    bucket.put("kept", pattern(600_KiB));
    const std::uint64_t moved = server().status().counters.call_input_bytes;
    EXPECT_TRUE(fails(Errc::host_limit, [&] { bucket.put("more", pattern(600_KiB)); }, {"is full", "600 KiB"}));
    const Upload unsized = bucket.create("more");
    EXPECT_EQ(error_of([&] { unsized.append({pattern(600_KiB)}); }).value().origin(), Origin::server);
    EXPECT_TRUE(fails(Errc::closed, [&] { unsized.commit(); }, {"has failed"}));
    EXPECT_TRUE(fails(Errc::host_limit, [&] { (void)bucket.create("huge", {.size = UINT64_MAX}); }));
    EXPECT_EQ(server().status().counters.call_input_bytes, moved);

    for (int round = 0; round < 20; ++round) {
      bucket.remove("kept");
      bucket.put("kept", pattern(600_KiB));
    }
    EXPECT_TRUE(holds_only(bucket, 600_KiB));
  }
}

TEST_P(BucketRules, ACopyTakesNoRoomAndARemovalLeavesNothing) {
  for (const Bucket& bucket : host_both()) {
    bucket.put("a/b/c", "one");
    bucket.put("a/d", "two");
    bucket.copy("a", "x/y/");
    bucket.copy("a/d", "e");
    bucket.copy("e", "e");
    EXPECT_TRUE(holds_only(bucket, 8_KiB));
    EXPECT_TRUE(fails(Errc::invalid_argument, [&] { bucket.remove("a"); }, {"folder", "recursive"}));
    EXPECT_EQ(bucket.remove("a", true), 2U);
    EXPECT_TRUE(fails(Errc::not_found, [&] { bucket.remove("a", true); }));
    EXPECT_TRUE(fails(Errc::not_found, [&] { bucket.copy("a", "b"); }));
    EXPECT_EQ(tree_of(bucket), (Tree{{"e", "two"}, {"x/y/b/c", "one"}, {"x/y/d", "two"}}));
    EXPECT_EQ(Bucket(connection(), bucket.name() + "/x/").remove("y", true) + bucket.remove("e"), 3U);
    EXPECT_TRUE(holds_only(bucket, 0));
  }
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch / "disk"), {}), 1);
}

TEST_P(BucketRules, CopiesCannotFillTheDiskWithFolders) {
  std::string deep;
  for (int depth = 0; depth < 100; ++depth) deep += "/d";
  for (const Bucket& bucket : host_both(64_KiB)) {
    bucket.put("a" + deep, "");
    bucket.copy("a", "b");
    EXPECT_TRUE(fails(Errc::too_large, [&] { bucket.copy("a", "c"); }, {"256 folders"}));
    bucket.remove("b", true);
    bucket.copy("a", "c");
  }
}

TEST_P(BucketRules, ACommitThatWasGivenUpNeverReplacesALaterOne) {
  const Bucket bucket = host_both()[1];
  const Connection leaving = client().connect(address());
  const Upload slow = Bucket(leaving, "disk").upload("m");
  for (int file = 0; file < 1000; ++file) slow.put(std::to_string(file), "");
  Operation<void> commit = slow.async_commit();
  while (fs::is_empty(scratch / "disk/.longarm-bucket/staging") && !commit.done()) client().poll();
  leaving.close();
  const Upload later = bucket.upload("m");
  later.put("only", "later");
  later.commit();
  EXPECT_TRUE(holds_only(bucket, 4_KiB));
  EXPECT_EQ(on_disk(), (Tree{{"m/only", "later"}}));
}

TEST_P(BucketRules, ANameIsAFileOrAFolderAndNeverBoth) {
  for (const Bucket& bucket : host_both()) {
    const Upload late = bucket.create("a");
    bucket.put("a/b", "x");
    EXPECT_TRUE(fails(Errc::invalid_argument, [&] { late.commit(); }, {"is a folder"}));
    EXPECT_TRUE(fails(Errc::invalid_argument, [&] { bucket.put("a/b/c", ""); }, {"a/b' is a file"}));
    EXPECT_TRUE(fails(Errc::invalid_argument, [&] { (void)bucket.upload("a/b"); }, {"a/b' is a file"}));
    for (const char* second : {"f", "f/g"}) {
      const Upload upload = bucket.upload("a");
      upload.put("f", "");
      upload.put(second, "");
      EXPECT_TRUE(fails(Errc::invalid_argument, [&] { upload.commit(); }, {"'f'"}));
    }
    EXPECT_EQ(tree_of(bucket), (Tree{{"a/b", "x"}}));
  }
}

TEST_P(BucketRules, NoNameLeadsOutOfTheDirectory) {
  const Bucket bucket = host_both()[1];
  const std::string too_long(251, 'x');
  std::uint64_t id = 0;
  for (const std::string_view name : std::initializer_list<std::string_view>{"",
                                                                             "..",
                                                                             "../out",
                                                                             "a/../../out",
                                                                             "/out",
                                                                             "a//b",
                                                                             "./a",
                                                                             "a/.",
                                                                             ".longarm-bucket/format",
                                                                             "a/.LONGARM-sync",
                                                                             {"a\0b", 3},
                                                                             "\xff",
                                                                             too_long}) {
    EXPECT_TRUE(fails(Errc::invalid_argument, [&] { bucket.put(name, "x"); })) << name;
    EXPECT_TRUE(fails(Errc::invalid_argument, [&] { begin_raw(bucket, ++id, name, 0); })) << name;
    begin_raw(bucket, ++id, "folder", 4_KiB);
    EXPECT_TRUE(
        fails(Errc::invalid_argument, [&] { send_raw(bucket, id, 0, buckets::Request::records, file_record(name)); }));
  }
  fs::create_directory(scratch / "outside");
  std::ofstream(scratch / "outside/file") << "theirs";
  fs::create_directory_symlink(scratch / "outside", scratch / "disk/link");
  fs::create_symlink(scratch / "outside/file", scratch / "disk/file");
  EXPECT_TRUE(fails(Errc::access_denied, [&] { bucket.put("link/file", "x"); }, {"symbolic link"}));
  bucket.put("file", "ours");
  const Upload upload = bucket.upload("link");
  upload.put("file", "ours");
  upload.commit();
  EXPECT_EQ(on_disk(), (Tree{{"file", "ours"}, {"link/file", "ours"}}));
  EXPECT_EQ(fs::file_size(scratch / "outside/file"), 6U);
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch / ""), {}), 2);
}

TEST_P(BucketRules, BrokenRequestsChangeNothing) {
  std::mt19937 random(25);
  for (const Bucket& bucket : host_both()) {
    std::string records = file_record("a");
    wire::append(records, buckets::Record::data, std::uint32_t{5000});
    records += std::string(5000, 'x') + file_record("b/c");
    begin_raw(bucket, 0, "folder", 4_KiB);
    EXPECT_TRUE(fails(Errc::invalid_argument, [&] { send_raw(bucket, 0, 8, buckets::Request::commit); }, {"order"}));
    EXPECT_TRUE(
        fails(Errc::invalid_argument, [&] { send_raw(bucket, 0, 0, buckets::Request::records, records); }, {"room"}));
    EXPECT_TRUE(fails(Errc::stale, [&] { send_raw(bucket, 0, 1, buckets::Request::commit); }));

    const Connection leaving = client().connect(address());
    for (std::uint64_t id = 1; id <= 200; ++id) {
      std::string broken = records;
      broken[random() % 2 == 0 ? random() % 18 : broken.size() - 1 - random() % 15] = static_cast<char>(random());
      broken.resize(broken.size() - random() % 3);
      begin_raw(bucket, id, "folder", 16_KiB);
      std::ignore = error_of([&] { send_raw(bucket, id, 0, buckets::Request::records, broken); });
      send_raw(bucket, id, 0, buckets::Request::abort);
      std::string args(random() % 24, '\0');
      for (char& byte : args) byte = static_cast<char>(random() % 9);
      std::ignore = error_of([&] { leaving.call(buckets::method_of(bucket.name()), args); });
    }
    leaving.close();
    EXPECT_TRUE(holds_only(bucket, 0));
  }
}

TEST_P(BucketRules, OneConnectionCannotTakeAllUploadsOrTouchAnothers) {
  const Bucket bucket = host_both()[0];
  for (std::uint64_t id = 0; id < max_uploads_per_connection; ++id) begin_raw(bucket, id, "folder", 0);
  EXPECT_TRUE(fails(Errc::too_large, [&] { bucket.put("one", "more"); }, {"64 from one connection"}));
  const Connection other = client().connect(address());
  Bucket(other, "memory").put("one", "more");
  std::string args;
  wire::append(args, buckets::Request::commit, std::uint64_t{1}, std::uint64_t{0});
  EXPECT_TRUE(fails(Errc::stale, [&] { other.call(buckets::method_of("memory"), args); }));
}

TEST_P(BucketRules, OfUploadsToOneNameOneWinsWhole) {
  for (const Bucket& bucket : host_both()) {
    const auto write = [&, location = address() + "/" + bucket.name()](const std::string& mark) {
      const Bucket own(Client(client_options), location);
      for (int round = 0; round < 15; ++round) {
        const Upload upload = own.upload("m");
        for (const std::string& name : {std::string("shared"), mark}) upload.put(name, mark);
        upload.commit();
      }
    };
    write("a");
    std::array writers{std::async(std::launch::async, write, "a"), std::async(std::launch::async, write, "b")};
    do {
      const Folder seen = connection().open_folder(bucket.name() + "/m");
      ASSERT_EQ(seen.regions().size(), 2U);
      ASSERT_EQ(text_of(seen.open("shared")), seen.regions()[0].name);
    } while (writers[0].wait_for(0s) != std::future_status::ready);
    for (auto& writer : writers) writer.get();
    EXPECT_TRUE(holds_only(bucket, 8_KiB));
  }
  EXPECT_EQ(on_disk(), tree_of(Bucket(connection(), "disk")));
}

TEST_P(BucketRules, OfCommitsThatNeedAFreeNameOnlyOneSucceeds) {
  for (const Bucket& bucket : host_both()) {
    const std::array uploads{bucket.create("lock"), bucket.create("lock")};
    uploads[0].append({"0"});
    uploads[1].append({"1"});
    std::array commits{uploads[0].async_commit_if_new(), uploads[1].async_commit_if_new()};
    const bool first_has_won = commits[0].wait();
    EXPECT_NE(commits[1].wait(), first_has_won);
    EXPECT_EQ(tree_of(bucket), (Tree{{"lock", first_has_won ? "0" : "1"}}));
    EXPECT_TRUE(holds_only(bucket, 4_KiB));
  }
}

TEST_P(BucketRules, ATokenSeesAndChangesOnlyWhatItsPatternsCover) {
  server_options.token = client_options.token = "the server's own secret";
  server_options.tokens = {
      {"team", {.secrets = {"the team's secret"}, .read = {"disk/common"}, .write = {"disk/team"}}},
      {"reader", {.secrets = {"the reader's secret"}, .read = {"disk"}}}};
  const Bucket all = host_both()[1];
  for (const std::string_view name : {"common/a", "secret/a", "teams"}) all.put(name, name);
  const auto as = [&](const char* token) {
    ClientOptions options = client_options;
    options.token = token;
    return Bucket(Client(options), address() + "/disk");
  };
  const Bucket team = as("the team's secret");
  team.put("team/own", "x");
  team.copy("common", "team/copy");
  for (const char* name : {"secret", "secret/a", "secret/none", "teams"}) {
    EXPECT_TRUE(fails(Errc::access_denied, [&] { team.put(name, "x"); }, {"'team' may not write"}));
    EXPECT_TRUE(fails(Errc::access_denied, [&] { team.remove(name, true); }));
    EXPECT_TRUE(fails(Errc::access_denied, [&] { team.copy(name, "team/stolen"); }, {"may not read"}));
  }
  EXPECT_TRUE(fails(Errc::access_denied, [&] { team.copy("team/own", "common/a"); }));
  EXPECT_TRUE(fails(Errc::access_denied, [&] { Bucket(team.connection(), "memory").put("a", "x"); }, {"no bucket"}));
  EXPECT_EQ(team.connection().list().size(), 3U);
  EXPECT_TRUE(team.connection().server_status().buckets.empty());
  const Bucket reader = as("the reader's secret");
  EXPECT_TRUE(fails(Errc::access_denied, [&] { reader.put("a", "x"); }));
  EXPECT_EQ(reader.connection().server_status().buckets.at(0).files, 5U);

  const Upload overtaken = team.create("team/late");
  server_options.tokens["team"].write = {"disk/other"};
  server().set_tokens(server_options.token, server_options.tokens);
  EXPECT_TRUE(fails(Errc::access_denied, [&] { overtaken.commit(); }));
}

TEST_P(BucketRules, ARestartFindsThePlainFilesWhateverElseHasHappened) {
  const Bucket bucket = host_both()[1];
  for (const std::string_view name : {"a/same", "a/edited", "gone"}) bucket.put(name, name);
  bucket.copy("a/same", "twin");
  const std::string digest = connection().open("disk/twin").info().digest;
  EXPECT_TRUE(fails(Errc::address_in_use, [&] { BucketHost(server(), "again", 1_MiB, {scratch / "disk"}); }));
  EXPECT_TRUE(
      fails(Errc::invalid_argument, [&] { BucketHost(server(), "other", 1_MiB, {scratch / ""}); }, {"has files"}));
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { BucketHost(server(), "memory", 1_MiB); }, {"already"}));

  restart_server();
  fs::remove(scratch / "disk/gone");
  fs::permissions(scratch / "disk/a/edited", fs::perms::owner_write, fs::perm_options::add);
  std::ofstream(scratch / "disk/a/edited") << "by hand";
  std::ofstream(scratch / "disk/added") << "a/same";
  fs::create_symlink("added", scratch / "disk/link");
  const BucketHost host(server(), "disk", 4_KiB, {scratch / "disk"});
  std::ignore = error_of([&] { connection().call("echo"); });
  EXPECT_EQ(tree_of(bucket),
            (Tree{{"a/edited", "by hand"}, {"a/same", "a/same"}, {"added", "a/same"}, {"twin", "a/same"}}));
  EXPECT_EQ(connection().open("disk/added").info().digest, digest);
  EXPECT_EQ(host.status().used, 12_KiB);
  EXPECT_EQ(std::distance(fs::directory_iterator(scratch / "disk/.longarm-bucket/contents"), {}), 3);

  restart_server();
  fs::remove(scratch / "disk/.longarm-bucket/format");
  std::ofstream(scratch / "disk/.longarm-bucket/format") << "longarm bucket 2\n";
  EXPECT_TRUE(
      fails(Errc::not_supported, [&] { BucketHost(server(), "disk", 1_MiB, {scratch / "disk"}); }, {"bucket 2"}));
}

TEST_P(BucketRules, ACancelledOperationDropsItsUpload) {
  server_options.max_payload = 8_KiB;  // So that one poll cannot send it all.
  const Bucket bucket = host_both()[0];
  const std::vector<std::byte> data = pattern(8_MiB);
  const Upload upload = bucket.create("file");
  Operation<void> sending = upload.async_append({data});
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { upload.commit(); }, {"one operation at a time"}));
  while (server().status().counters.call_input_bytes == 0) client().poll();
  sending.cancel();
  EXPECT_TRUE(fails(Errc::cancelled, [&] { sending.wait(); }));
  EXPECT_TRUE(fails(Errc::closed, [&] { upload.commit(); }));
  EXPECT_TRUE(holds_only(bucket, 0));
  EXPECT_TRUE(fails(Errc::not_found, [&] { Bucket(connection(), "none").put("a", ""); }, {"--bucket none=SIZE"}));
}

}  // namespace
}  // namespace longarm::test
