// Seeded mixtures of operations, cancels, timeouts and cuts.

#include <random>

#include "base/clock.hpp"
#include "faults/seeds.hpp"
#include "support/scene.hpp"

namespace longarm::test {
namespace {

class Storms : public Scene {
 protected:
  static constexpr std::size_t slots = 24;
  static constexpr std::size_t room = 160_KiB;
  static constexpr std::uint64_t idle_position = 12'345;

  /// A piece of memory with at most one operation on it. When there is none, it holds the idle pattern.
  struct Slot {
    Bytes bytes;
    bool is_call = false;
    Operation<void> transfer{};
    Operation<Reply> call{};
    std::function<void()> check{};  ///< What must hold if the operation succeeded. Empty if there is none.
  };

  std::size_t below(std::size_t limit) { return random_() % limit; }

  void start(Slot& slot, std::size_t index) {
    ASSERT_TRUE(has_pattern(slot.bytes, idle_position)) << "memory was touched after its operation ended";
    const Bytes part = slot.bytes.first(1 + below(below(3) == 0 ? room : 900));
    const std::uint64_t position = below(room);
    const std::size_t which = below(nodes_.size());
    // A write keeps to one connection: another's isn't ordered after it, if it fails.
    const std::size_t writer = index % nodes_.size();
    const std::optional<Duration> timeout = below(10) == 0 ? std::optional(Duration(below(3))) : std::nullopt;
    const bool blocking = below(5) == 0;
    std::function<void()> block;
    switch (below(4)) {
      case 0:
        block = [&] { sources_[which].read(position, part, {timeout}); };
        if (!blocking) slot.transfer = sources_[which].async_read(position, part, {timeout});
        slot.check = [=] { EXPECT_TRUE(has_pattern(part, position)); };
        break;
      case 1:
        fill_pattern(part, position);
        block = [&] { targets_[writer].write(index * room, part, {timeout}); };
        if (!blocking) slot.transfer = targets_[writer].async_write(index * room, part, {timeout});
        slot.check = [=, stored = target_.subspan(index * room, part.size())] {
          EXPECT_TRUE(has_pattern(stored, position));
        };
        break;
      default:
        fill_pattern(part, position);
        slot.is_call = true;
        const Bytes output = slot.bytes.last(std::min(part.size(), room / 2));
        const CallOptions options{part.first(output.size()), output, timeout};
        // Nobody answers parked calls while this thread blocks, and they may hold the keys or quota that it needs.
        block = [&, options] {
          nodes_[which].call(timeout ? "park" : "echo", {}, {options.input, options.output, timeout.value_or(20ms)});
        };
        if (!blocking) slot.call = nodes_[which].async_call(below(3) == 0 ? "park" : "echo", {}, options);
        slot.check = [=] { EXPECT_TRUE(has_pattern(output, position)); };
    }
    if (!blocking) return;
    if (below(40) == 0) cut();
    settle(slot, block);
  }

  void settle(Slot& slot) {
    settle(slot, [&] { slot.is_call ? void(slot.call.wait()) : slot.transfer.wait(); });
  }

  /// Takes the outcome of an operation, which `finish` returns or throws.
  void settle(Slot& slot, const std::function<void()>& finish) {
    const std::optional<Error> error = error_of(finish);
    if (error) {
      // A connection that was cut as it was made holds a place until the server notices.
      EXPECT_TRUE(fails({Errc::cancelled, Errc::timed_out, Errc::connection_lost, Errc::server_full},
                        [&] { throw Error(*error); }));
    } else {
      slot.check();
      ++successes_;
    }
    release(slot);
  }

  static void release(Slot& slot) {
    slot = {.bytes = slot.bytes};
    fill_pattern(slot.bytes, idle_position);
  }

  void answer_parked() {
    while (parked.size() > 0) {
      Call call = parked.take(client());
      call.reply({}, call.input());
    }
  }

  void cut() {
    if (strict) return strict->cut();
    publish_zeros("doomed", 1);
    std::optional<RemoteRegion> doomed;
    if (!error_of([&] { doomed = nodes_[below(nodes_.size())].open("doomed"); })) server().revoke("doomed");
  }

  void rage();

 private:
  void storm(std::array<Slot, slots>& all);
  void expect_calm(const std::array<Slot, slots>& all);

  std::mt19937_64 random_;
  std::vector<Connection> nodes_;
  std::vector<RemoteRegion> sources_;
  std::vector<RemoteRegion> targets_;
  Bytes target_;
  int successes_ = 0;
};

void Storms::rage() {
  publish_pattern("source", 2 * room);
  target_ = publish_zeros("target", slots * room).bytes();
  while (nodes_.size() < 3) {
    nodes_.push_back(client().connect(address()));
    sources_.push_back(nodes_.back().open("source"));
    targets_.push_back(nodes_.back().open("target"));
  }
  std::array<Slot, slots> all;
  for (std::size_t index = 0; index < slots; ++index) {
    all.at(index).bytes = memory(room, index % 2 == 0);
    release(all.at(index));
  }
  for (const std::uint64_t seed : storm_seeds()) {
    SCOPED_TRACE(announce_seed(seed));
    random_.seed(seed);
    storm(all);
    expect_calm(all);
  }
}

void Storms::storm(std::array<Slot, slots>& all) {
  constexpr int steps = 800;
  successes_ = 0;
  const TimePoint limit = Clock::now() + 30s;
  const auto needs_successes = [&] { return successes_ <= steps / 20 && Clock::now() < limit; };
  for (int step = 0; (step < steps || needs_successes()) && !HasFailure(); ++step) {
    const std::size_t index = below(slots);
    Slot& slot = all.at(index);
    const std::size_t dice = below(200);
    if (!slot.check) {
      start(slot, index);
    } else if (slot.transfer.done() && slot.call.done()) {
      settle(slot);
    } else if (dice < 20) {
      slot.transfer.cancel();
      slot.call.cancel();
    } else if (dice < 30) {
      release(slot);
    } else if (dice < 34) {
      cut();
    } else if (dice < 60) {
      answer_parked();
    } else {
      client().wait(dice < 150 ? 0ms : 1ms);
    }
  }

  for (Slot& slot : all) release(slot);
  EXPECT_GT(successes_, steps / 20);
}

void Storms::expect_calm(const std::array<Slot, slots>& all) {
  EXPECT_TRUE(eventually(client(), [&] {
    answer_parked();
    return server().status().call_input.used == 0 && server().status().clients.size() <= nodes_.size();
  }));
  client().poll();
  for (std::size_t index = 0; index < nodes_.size(); ++index) {
    // The first use must work. Only a place that an abandoned attempt still holds is waited for.
    std::optional<Error> error;
    EXPECT_TRUE(eventually(client(), [&] {
      error = error_of([&] { EXPECT_EQ(nodes_[index].call("echo", "calm").result, "calm"); });
      return !error || error->errc() != Errc::server_full;
    }));
    ASSERT_FALSE(error) << error->what();
    std::array<std::byte, 100> bytes{};
    sources_[index].read(7, bytes);
    EXPECT_TRUE(has_pattern(bytes, 7));
    targets_[index].write(index * room, bytes);
    EXPECT_TRUE(has_pattern(target_.subspan(index * room, bytes.size()), 7));
  }
  for (const Slot& slot : all) EXPECT_TRUE(has_pattern(slot.bytes, idle_position));
}

INSTANTIATE_TEST_SUITE_P(, Storms, testing::ValuesIn(media({Medium::tcp, Medium::rich_card, Medium::poor_card})),
                         medium_name);

TEST_P(Storms, WhatSucceedsIsRightAndWhatHasEndedIsLeftAlone) { rage(); }

TEST_P(Storms, TheSameHoldsWhenEverythingIsScarce) {
  server_options.threads = 1;
  server_options.max_clients = 4;
  server_options.total_quota = 256_KiB;
  server_options.client_quota = 128_KiB;
  server_options.limits = {.max_mr_size = 64_KiB, .max_msg_sz = 20'000, .max_cqe = 64};
  client_options.limits = {.max_mr_size = 32_KiB, .max_cqe = 64, .max_qp_rd_atom = 1};
  client_options.queue_depth = 3;
  client_options.max_keys = 5;
  rage();
}

}  // namespace
}  // namespace longarm::test
