// The operations of `Replicas`: slices, many at once, versions, threads, cancelling and closing.

#include <atomic>
#include <random>

#include "base/transfer_window.hpp"
#include "fleet/fleet.hpp"

namespace longarm::stage {
namespace {

class ReplicaReads : public Fleet {
 protected:
  /// Extents with memory of their own, and what each should come to hold.
  struct Slices {
    std::vector<ReplicaExtent> extents;
    std::list<std::string> got;
    std::list<std::string> wanted;

    void add(std::size_t region, std::string_view contents, std::uint64_t offset, std::vector<Stride> dimensions,
             std::size_t run) {
      gather(wanted.emplace_back(), contents, offset, dimensions, run);
      extents.push_back({region, offset, got.emplace_back(wanted.back().size(), '?'), std::move(dimensions)});
    }

    static void gather(std::string& into, std::string_view from, std::uint64_t offset,
                       std::span<const Stride> dimensions, std::size_t run) {
      if (dimensions.empty()) into += from.substr(offset, run);
      for (std::uint64_t step = 0; !dimensions.empty() && step < dimensions[0].count; ++step) {
        gather(into, from, offset + step * dimensions[0].stride, dimensions.subspan(1), run);
      }
    }
  };

  /// Runs, rows and planes that are both smaller and larger than a piece.
  Slices random_slices(std::size_t count, std::uint64_t seed) const {
    std::mt19937_64 random(seed);
    Slices slices;
    while (slices.extents.size() < count) {
      const std::size_t region = random() % files_in_folder_.size();
      const std::size_t run = random() % (std::size_t{1} << (random() % 21));
      std::vector<Stride> dimensions(random() % 4);
      std::uint64_t reach = run;
      std::uint64_t runs = 1;
      for (Stride& dimension : dimensions) {
        dimension = {1 + random() % 9, random() % 100'000};
        reach += (dimension.count - 1) * dimension.stride;
        runs *= dimension.count;
      }
      const std::string& contents = files_in_folder_[region];
      if (reach > contents.size() || runs * run > 2_MiB) continue;
      slices.add(region, contents, random() % (contents.size() - reach + 1), std::move(dimensions), run);
    }
    return slices;
  }

  Server& serve_folder() {
    std::map<std::string, Region> regions;
    for (const std::string& contents : files_in_folder_) {
      regions.emplace("w/" + std::to_string(regions.size()), loaded(contents));
    }
    return serve(regions);
  }

  void publish_version(Server& server, const std::string& text) {
    server.publish_folder("v", {{"a", loaded(text)}, {"b/c", loaded(text)}});
  }

  static std::string both_files(const Replicas& folder) { return read_whole(folder, 0) + read_whole(folder, 1); }

  const std::vector<std::string> files_in_folder_{noise(3_MiB + 1, 1), noise(1_MiB, 2), noise(999, 3)};
};

using ReplicaReadFaults = ReplicaReads;

TEST_F(ReplicaReads, AnySlicesOfManyRegionsArriveFromOneServerOrSeveral) {
  const std::string host = serve_folder().addresses()[0];
  serve_folder();
  for (const std::string& address : {host, std::string("@origin")}) {
    for (const Transport transport : {Transport::local, Transport::tcp}) {
      const Replicas replicas(Client({.transport = transport, .registry = registry_}), address + "/w");
      const Slices slices = random_slices(150, 7);
      replicas.read_many(slices.extents);
      EXPECT_TRUE(slices.got == slices.wanted) << address << " by " << to_string(transport);

      Slices one;
      one.add(0, files_in_folder_[0], 5, {{2, 1_MiB}, {3, 300_KiB}}, 270_KiB);
      replicas.read_strided(replicas.regions()[0], 5, one.extents[0].dimensions, one.extents[0].bytes);
      EXPECT_TRUE(one.got == one.wanted);
    }
  }
}

TEST_F(ReplicaReads, ABadExtentIsRefusedBeforeAnyByteMoves) {
  serve_folder();
  const Replicas replicas(client(), "@origin/w");
  std::string good(8, '?');
  std::string bad(8, '?');
  const auto read_with = [&](const ReplicaExtent& extent) {
    return [&, extent] { replicas.read_many(std::vector<ReplicaExtent>{{0, 0, good}, extent}); };
  };
  EXPECT_TRUE(fails(Errc::invalid_argument, read_with({3, 0, bad}), {"region 3"}));
  EXPECT_TRUE(fails(Errc::out_of_range, read_with({2, 992, bad}), {"'w/2'", "999"}));
  EXPECT_TRUE(fails(Errc::out_of_range, read_with({2, 0, bad, {{2, 996}}}), {"'w/2'"}));
  EXPECT_TRUE(fails(Errc::out_of_range, read_with({2, 0, bad, {{4, std::uint64_t{1} << 63U}}})));
  EXPECT_TRUE(fails(Errc::invalid_argument, read_with({2, 0, bad, {{3, 4}}}), {"evenly"}));
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { replicas.read({.name = "w/9", .digest{}}, 0, {}); }, {"'w/9'"}));
  EXPECT_EQ(good + bad, std::string(16, '?'));
  replicas.read_many({});
}

TEST_F(ReplicaReads, MoreRegionsThanStayOpenAreReadAgainAndAgain) {
  constexpr std::size_t count = 700;
  const std::string bytes = noise(count, 4);
  std::map<std::string, Region> regions;
  for (std::size_t index = 0; index < count; ++index) {
    regions.emplace(fmt::format("w/{:03}", index), Region::wrap(ConstBytes(&bytes[index], 1), Access::read));
  }
  const Replicas replicas(client(), serve(regions).addresses()[0] + "/w/");
  for (int round = 0; round < 2; ++round) {
    std::string got(count, '?');
    std::vector<ReplicaExtent> extents(count);
    for (std::size_t index = 0; index < count; ++index) extents[index] = {index, 0, {&got[index], 1}};
    replicas.read_many(extents);
    EXPECT_TRUE(got == bytes);
  }
  servers_.front().stop();
}

TEST_F(ReplicaReads, AFolderStaysOneVersionWhileEveryServerMovesOn) {
  for (int count = 0; count < 2; ++count) publish_version(serve({}), "1");
  const Replicas folder(client(), "@origin/v");
  for (Server& server : servers_) publish_version(server, "2");
  EXPECT_EQ(both_files(folder), "11");
  std::string text(1, '?');
  const RemoteRegion second = folder.open(folder.regions()[1]);
  second.read(0, text);
  EXPECT_EQ(text, "1");
  EXPECT_EQ(both_files(Replicas(client(), "@origin/v")), "22");
}

TEST_F(ReplicaReads, AfterWaitsForTheNextVersionOnTheServerThatJoinedFirst) {
  Server& eldest = serve({});
  publish_version(eldest, "1");
  publish_version(serve({}), "0");
  const Client reader = client();
  const Replicas first(reader, eldest.addresses()[0] + "/v");
  EXPECT_EQ(first.id(), reader.connect(eldest.addresses()[0]).open_folder("v").id());
  const auto wait_briefly = [&] { Replicas(reader, "@origin/v", {.timeout = 300ms, .after = first.id()}); };
  EXPECT_TRUE(fails(Errc::timed_out, wait_briefly, {"still has ID"}));

  Operation<Replicas> next = Replicas::async_open(reader, "@origin/v", {.after = first.id()});
  EXPECT_FALSE(next.wait_for(200ms));
  publish_version(eldest, "2");
  EXPECT_EQ(both_files(next.wait()), "22");

  eldest.publish("one", loaded("a"));
  const std::string single = eldest.addresses()[0] + "/one";
  next = Replicas::async_open(reader, single, {.after = Replicas(reader, single).id()});
  EXPECT_FALSE(next.wait_for(100ms));
  eldest.publish("one", loaded("b"));
  EXPECT_EQ(read_whole(next.wait()), "b");
}

TEST_F(ReplicaReads, EveryTimeoutFromNoneToTheLongestEnds) {
  Server& server = serve_folder();
  for (const Duration timeout : {Duration::min(), Duration(0), Duration(1)}) {
    const auto open = [&] { Replicas(client(), "@origin/absent", {.wait = true, .timeout = timeout}); };
    EXPECT_TRUE(fails(Errc::timed_out, open));
  }
  const Client patient = client(Duration::max());
  Operation<Replicas> late = Replicas::async_open(patient, "@origin/late", {.wait = true});
  EXPECT_FALSE(late.wait_for(100ms));
  server.publish("late", loaded("here"));
  const Replicas replicas = late.wait();
  EXPECT_EQ(read_whole(replicas), "here");
  EXPECT_EQ(copy_regions(patient, "@origin/w", {.listen = {"127.0.0.1"}, .wait = true}).size(), 3U);

  server.stop();
  std::string text(4, '?');
  for (const Duration timeout : {Duration(0), Duration(1)}) {
    EXPECT_THROW(replicas.read(replicas.regions()[0], 0, text, {timeout}), Error);
  }
}

TEST_F(ReplicaReads, ACallbackMayReadAndWait) {
  serve_folder();
  const Client reader = client();
  const Replicas replicas(reader, "@origin/w");
  std::string outer(10, '?');
  std::string inner;
  replicas.async_read(replicas.regions()[0], 0, outer).on_done([&](const Result<void>&) {
    inner = read_whole(replicas, 1);
  });
  EXPECT_TRUE(eventually(reader, [&] { return !inner.empty(); }));
  EXPECT_TRUE(inner == files_in_folder_[1]);
}

TEST_F(ReplicaReads, ADroppedOrClosedReadLeavesItsMemoryAlone) {
  Server& server = serve_folder();
  const Client reader = client();
  const Replicas replicas(reader, "@origin/w");
  const RegionInfo& region = replicas.regions()[0];
  std::string bytes(region.size, '?');
  const auto stays_untouched = [&] {
    bytes.assign(bytes.size(), '?');
    test::run_for(reader, 100ms);
    return bytes.find_first_not_of('?') == std::string::npos;
  };
  std::ignore = replicas.async_read(region, 0, bytes);
  EXPECT_TRUE(stays_untouched());
  EXPECT_TRUE(read_whole(replicas) == files_in_folder_[0]);

  Operation<void> read = replicas.async_read(region, 0, bytes);
  replicas.close();
  EXPECT_TRUE(stays_untouched());
  EXPECT_TRUE(fails(Errc::cancelled, [&] { read.wait(); }));
  EXPECT_TRUE(fails(Errc::closed, [&] { read_whole(replicas); }));
  EXPECT_TRUE(eventually(reader, [&] { return server.status().clients.empty(); }));
}

TEST_F(ReplicaReads, ThreadsOfASharedClientReadAndCancelWhileAReplicaStops) {
  for (int count = 0; count < 3; ++count) serve_folder();
  const Replicas replicas(Client({.transport = Transport::tcp, .registry = registry_, .shared = true}), "@origin/w");
  std::atomic<int> rounds = 0;
  const auto work = [&](std::uint64_t seed) {
    for (std::uint64_t round = 0; round < 8; ++round, ++rounds) {
      const Slices dropped = random_slices(3, seed + round + 100);
      const Slices kept = random_slices(8, seed + round);
      Operation<void> abandoned = replicas.async_read_many(dropped.extents);
      Operation<void> read = replicas.async_read_many(kept.extents);
      abandoned = {};
      read.wait();
      EXPECT_TRUE(kept.got == kept.wanted);
    }
  };
  std::vector<std::future<void>> threads(8);
  for (std::size_t index = 0; index < threads.size(); ++index) {
    threads[index] = std::async(std::launch::async, work, index * 1000);
  }
  EXPECT_TRUE(eventually([&] { return rounds >= 16; }, 60s));
  servers_.front().stop();
  for (auto& thread : threads) thread.get();
}

TEST_F(ReplicaReadFaults, SlicesGoOnWhenTheServerThatHasThemDies) {
  Program& doomed = serve_apart(files_in_folder_[0]);
  const Replicas replicas(client(), "@origin/data");
  doomed.freeze();
  Slices slices;
  for (std::uint64_t offset = 0; offset < 2000; ++offset)
    slices.add(0, files_in_folder_[0], offset, {{4, 700_KiB}}, 99);
  Operation<void> read = replicas.async_read_many(slices.extents);
  EXPECT_FALSE(read.wait_for(100ms));
  serve({{"data", loaded(files_in_folder_[0])}});
  doomed.kill();
  read.wait();
  EXPECT_TRUE(slices.got == slices.wanted);
}

/// The window after a while on a link of this round trip and rate, where what doesn't fit queues.
std::size_t settled_window(Clock::duration round_trip, double bytes_per_second) {
  TransferWindow window(768_KiB);
  for (int piece = 0; piece < 1000; ++piece) {
    const std::chrono::duration<double> draining(static_cast<double>(window.size()) / bytes_per_second);
    window.note(256_KiB, {}, TimePoint(std::max(round_trip, std::chrono::duration_cast<Clock::duration>(draining))));
  }
  return window.size();
}

TEST(Window, ItFillsALongLinkAndStaysSmallOnAShortOrSlowOne) {
  EXPECT_GE(settled_window(40ms, 3e8), 12'000'000U);
  EXPECT_LE(settled_window(40ms, 3e8), 25'000'000U);
  EXPECT_EQ(settled_window(400ms, 1e9), TransferWindow::largest);
  EXPECT_LE(settled_window(100us, 1e9), 4_MiB + 256_KiB);
  EXPECT_LE(settled_window(1ms, 1e6), 2_MiB);
}

}  // namespace
}  // namespace longarm::stage
