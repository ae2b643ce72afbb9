// Buckets on every transport.

#include <fstream>

#include "base/digest.hpp"
#include "buckets/scene.hpp"

namespace longarm::test {
namespace {

using Buckets = BucketScene;
INSTANTIATE_TEST_SUITE_P(, Buckets, testing::ValuesIn(media()), medium_name);

TEST_P(Buckets, AFileOfAnySizeIsAReadOnlyRegionWithItsDigest) {
  for (const Bucket& bucket : host_both()) {
    for (const std::size_t size : {0_KiB, 1_KiB - 1, 128_KiB, 2_MiB + 5}) {
      const Bytes data = memory(size, false);
      fill_pattern(data, size);
      bucket.put("a/file", data);
      const RemoteRegion file = connection().open(bucket.name() + "/a/file");
      Digest digest;
      digest.add(on_host(data));
      EXPECT_EQ(file.info().digest, digest.text());
      EXPECT_EQ(file.transport(), is_local() ? Transport::local : carrier());
      EXPECT_TRUE(has_pattern(text_of(file), size)) << size;
      EXPECT_EQ(file.size(), size);
    }
    EXPECT_TRUE(holds_only(bucket, 2_MiB + 4_KiB));
  }
}

TEST_P(Buckets, NothingThatItsClientHasChangesACommittedFile) {
  for (const Bucket& bucket : host_both()) {
    const Bytes data = memory(300_KiB, true);
    fill_pattern(data);
    const Upload upload = bucket.create("file");
    upload.append({data});
    upload.commit();
    clear(data);
    const RemoteRegion file = connection().open(bucket.name() + "/file");
    EXPECT_TRUE(fails(Errc::closed, [&] { upload.append({data}); }, {"committed"}));
    EXPECT_TRUE(fails(Errc::access_denied, [&] { file.write(0, data); }));
    // The buffers that carried the upload are the only memory of the server's that a client's device has touched.
    for (int call = 0; call < 4; ++call)
      connection().call("echo", {}, {.input = data, .output = memory(300_KiB, true)});
    EXPECT_TRUE(has_pattern(text_of(file)));
  }
}

TEST_P(Buckets, AFolderAppearsWholeAndItsReadersKeepTheOldOne) {
  for (const Bucket& bucket : host_both()) {
    bucket.put("m/a", "old a");
    bucket.put("m/sub/b", "old b");
    bucket.put("m2", "beside");
    const Folder old = connection().open_folder(bucket.name() + "/m");
    const Upload upload = bucket.upload("m");
    upload.put("a", "new ", true);
    upload.append({"a", "", "!"});
    upload.put("sub", "now a file");
    EXPECT_EQ(tree_of(bucket).at("m/a"), "old a");
    upload.commit();

    EXPECT_EQ(tree_of(bucket), (Tree{{"m/a", "new a!"}, {"m/sub", "now a file"}, {"m2", "beside"}}));
    EXPECT_TRUE(connection().open(bucket.name() + "/m/a").info().executable);
    EXPECT_EQ(text_of(old.open("sub/b")), "old b");
    EXPECT_EQ(status(bucket).reserved, 8_KiB);
    old.close();
    EXPECT_TRUE(holds_only(bucket, 12_KiB));
  }
}

TEST_P(Buckets, AnUploadWhoseClientHasGoneIsFreed) {
  for (const Bucket& bucket : host_both()) {
    const Connection leaving = client().connect(address());
    const Upload upload = Bucket(leaving, bucket.name()).create("file", {.size = 1_MiB});
    upload.append({memory(200_KiB, false)});
    EXPECT_EQ(status(bucket).reserved, 1_MiB);
    leaving.close();
    EXPECT_TRUE(holds_only(bucket, 0));
    bucket.create("dropped").append({memory(200_KiB, false)});
    EXPECT_TRUE(holds_only(bucket, 0));
    EXPECT_EQ(tree_of(bucket), Tree());
  }
  EXPECT_TRUE(std::filesystem::is_empty(scratch / "disk/.longarm-bucket/contents"));
}

TEST_P(Buckets, AFileOnDiskIsRegisteredOnlyWhileItIsOpen) {
  const Bucket bucket = host_both()[1];
  bucket.put("file", pattern(64_KiB));
  const auto is_mapped = [&] {
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      if (line.find((scratch / "disk").native()) != std::string::npos) return true;
    }
    return false;
  };
  for (int round = 0; round < 3; ++round) {
    EXPECT_TRUE(eventually(client(), [&] { return !is_mapped(); }));
    const RemoteRegion file = connection().open("disk/file");
    EXPECT_TRUE(has_pattern(text_of(client().connect(address()).open("disk/file"))));
    EXPECT_TRUE(is_mapped());
    EXPECT_TRUE(has_pattern(text_of(file)));
  }
}

}  // namespace
}  // namespace longarm::test
