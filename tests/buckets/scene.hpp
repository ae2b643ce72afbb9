#pragma once

#include "support/scene.hpp"

namespace longarm::test {

/// Its server has the buckets `memory` and `disk`.
class BucketScene : public Scene {
 protected:
  BucketScene() { alone(); }

  std::array<Bucket, 2> host_both(std::uint64_t capacity = 16_MiB) {
    hosts.emplace("memory", BucketHost(server(), "memory", capacity));
    hosts.emplace("disk", BucketHost(server(), "disk", capacity, {.dir = scratch / "disk"}));
    return {Bucket(connection(), "memory"), Bucket(connection(), "disk")};
  }
  BucketStatus status(const Bucket& bucket) const { return hosts.at(bucket.name()).status(); }
  bool holds_only(const Bucket& bucket, std::uint64_t bytes) {
    return eventually(client(), [&] {
      const BucketStatus now = status(bucket);
      return now.used == bytes && now.reserved == 0 && now.uploads == 0;
    });
  }

  static std::string text_of(const RemoteRegion& region) {
    std::string text(region.size(), '\0');
    region.read(0, text);
    return text;
  }
  /// All that a bucket has.
  using Tree = std::map<std::string, std::string>;
  Tree tree_of(const Bucket& bucket) {
    Tree tree;
    for (const RegionInfo& file : connection().list()) {
      if (file.name.starts_with(bucket.name() + '/'))
        tree[file.name.substr(bucket.name().size() + 1)] = text_of(connection().open(file.name));
    }
    return tree;
  }

  ScratchFolder scratch;
  std::map<std::string, BucketHost> hosts;
};

}  // namespace longarm::test
