// Hundreds of versions, while ranks and readers are frozen, killed and restarted.

#include <set>

#include "registry/stage.hpp"
#include "weights/samples.hpp"

namespace longarm::weights {
namespace {

class Churn : public testing::Test {
 protected:
  struct RankProcess {
    std::unique_ptr<test::Program> program;
    std::optional<Connection> connection;
  };

  /// Generations of an even number have a run, so that one rank can restart alone. The others agree on theirs.
  RankProcess start_rank(unsigned rank) {
    const std::string run = generation_ % 2 == 0 ? fmt::format("run-{}", generation_) : "";
    RankProcess started{std::make_unique<test::Program>(std::vector<std::string>{
                            WEIGHTS_NODE, registry_, "rank", std::to_string(rank), std::to_string(generation_), run}),
                        {}};
    EXPECT_TRUE(test::eventually(
        [&] {
          for (const ServiceInfo& server : client_.services("trainer")) {
            if (known_servers_.insert(server.server_id).second) started.connection = client_.connect(server);
          }
          return started.connection.has_value();
        },
        60s));
    return started;
  }

  void start_reader(std::size_t part) {
    readers_[part].emplace(
        std::vector<std::string>{WEIGHTS_NODE, registry_, part < 3 ? "reader" : "subscriber", std::to_string(part % 3)},
        log_of(part));
  }
  [[nodiscard]] std::string log_of(std::size_t part) const { return scratch_ / fmt::format("reader-{}", part); }

  static void step(const RankProcess& rank, std::uint64_t version) {
    rank.connection.value().call("step", std::to_string(version), {.timeout = 90s});
  }
  void step_all(unsigned count = 1) {
    for (; count > 0; --count, ++published_) {
      ++version_;
      for (const RankProcess& rank : ranks_) step(rank, version_);
    }
  }

  /// One more version, which every reader must then load.
  void catch_up() {
    step_all();
    const std::string line = fmt::format("loaded {} {}\n", generation_, version_);
    for (std::size_t part = 0; part < readers_.size(); ++part) {
      ASSERT_TRUE(test::eventually([&] { return stage::read_file(log_of(part)).find(line) != std::string::npos; }, 60s))
          << line << stage::read_file(log_of(part));
    }
  }

  /// The old rank 0 outlives the restart, and offers the same numbers as the new ranks.
  void restart_trainer() {
    ranks_[1].program->kill();
    RankProcess survivor = std::move(ranks_[0]);
    const std::uint64_t old_version = version_;
    ++generation_;
    ranks_[1] = start_rank(1);
    if (generation_ % 2 == 0) step(ranks_[1], old_version);
    ranks_[0] = start_rank(0);
    if (generation_ % 2 == 0) step(ranks_[0], old_version);
    version_ = generation_ % 2 == 0 ? old_version : old_version - 1;
    step(survivor, old_version + 1);
    catch_up();
    survivor.program->freeze();
    catch_up();
  }

  void disturb() {
    const std::size_t reader = dice_.below(readers_.size());
    const unsigned rank = dice_.one_in(2) ? 1 : 0;
    switch (dice_.below(generation_ % 2 == 0 ? 4 : 3)) {
      case 0:
        readers_[reader]->freeze();
        step_all(5);
        return readers_[reader]->thaw();
      case 1:
        return start_reader(reader);
      case 2: {
        ranks_[rank].program->freeze();
        const std::uint64_t ahead = 1 + dice_.below(3);
        for (std::uint64_t i = 1; i <= ahead; ++i) step(ranks_[1 - rank], version_ + i);
        ranks_[rank].program->thaw();
        for (std::uint64_t i = 1; i <= ahead; ++i, ++published_) step(ranks_[rank], ++version_);
        return;
      }
      default:
        ranks_[rank].program->kill();
        ranks_[rank] = start_rank(rank);
    }
  }

  /// In KiB: the rank's own memory, and all the shared memory that it maps or has a descriptor of.
  static std::uint64_t memory_of(const RankProcess& rank) {
    const std::string process = fmt::format("/proc/{}/", rank.program->pid());
    const std::string status = stage::read_file(process + "status");
    std::uint64_t kib = std::stoull(status.substr(status.find("RssAnon:") + 8)) +
                        std::stoull(status.substr(status.find("RssShmem:") + 9));
    for (const auto& file : std::filesystem::directory_iterator(process + "fd")) {
      std::error_code not_a_file;
      const std::uint64_t size = std::filesystem::file_size(file, not_a_file);
      if (!not_a_file) kib += size / 1024;
    }
    return kib;
  }

  stage::Scratch scratch_;
  std::string registry_ = scratch_ / "names";
  Client client_{ClientOptions{.transport = Transport::tcp, .registry = registry_}};
  std::set<std::uint64_t> known_servers_;
  std::array<RankProcess, 2> ranks_;
  std::array<std::optional<test::Program>, 6> readers_;
  Dice dice_{1};
  std::uint64_t generation_ = 1;
  std::uint64_t version_ = 0;
  std::uint64_t published_ = 0;
};

TEST_F(Churn, NoReaderLoadsAMixtureAndTheTrainersMemoryStaysBounded) {
  for (std::size_t part = 0; part < readers_.size(); ++part) start_reader(part);
  for (unsigned rank = 0; rank < 2; ++rank) ranks_[rank] = start_rank(rank);
  step_all(10);
  ASSERT_NO_FATAL_FAILURE(catch_up());
  const std::uint64_t memory_at_first = memory_of(ranks_[0]);

  while (published_ < 500) {
    if (published_ >= 150 + 100 * generation_) {
      // A rank's share is 192 KiB, so keeping all of these 240 versions would take 45 MiB.
      if (generation_ == 1) {
        EXPECT_LT(memory_of(ranks_[0]), memory_at_first + 4096);
      }
      EXPECT_LE(ranks_[0].connection->list().size(), 8U + 16) << "the newest, two kept, one held, and the patches";
      ASSERT_NO_FATAL_FAILURE(restart_trainer());
    }
    step_all(3);
    disturb();
    step_all(2);
    ASSERT_NO_FATAL_FAILURE(catch_up());
  }

  EXPECT_EQ(generation_, 4U);
  for (std::size_t part = 0; part < readers_.size(); ++part) {
    readers_[part].reset();
    std::istringstream log(stage::read_file(log_of(part)));
    std::pair<std::uint64_t, std::uint64_t> last;
    for (std::string line; std::getline(log, line);) {
      ASSERT_FALSE(line.starts_with("MIXTURE") || line.starts_with("UNEXPECTED")) << line;
      if (!line.starts_with("loaded ")) continue;
      std::pair<std::uint64_t, std::uint64_t> loaded;
      std::istringstream(line.substr(7)) >> loaded.first >> loaded.second;
      EXPECT_GE(loaded, last) << "reader " << part << " went back";
      last = loaded;
    }
  }
}

}  // namespace
}  // namespace longarm::weights
