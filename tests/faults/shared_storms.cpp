// Eight threads use one client and the same handles, and cancel and close them, while the server is killed or cut off.

#include <array>
#include <atomic>
#include <random>
#include <thread>

#include "faults/seeds.hpp"
#include "support/process.hpp"
#include "support/scene.hpp"

namespace longarm::test {
namespace {

constexpr std::size_t storm_threads = 8;

/// What the threads of one storm share.
struct SharedHandles {
  struct Set {
    Connection node;
    RemoteRegion data;
    RemoteRegion scratch;
  };

  Set get(std::size_t index) {
    const std::lock_guard lock(mutex);
    return sets.at(index).value();
  }
  void renew(std::size_t index) {
    const Connection node = client.connect(address);
    std::optional<Set> other = Set{node, node.open("data"), node.open("scratch")};
    const std::lock_guard lock(mutex);
    sets.at(index).swap(other);
  }

  Client client;
  std::string address;
  std::mutex mutex{};
  std::array<std::optional<Set>, 3> sets{};
  std::atomic<int> successes = 0;
  std::atomic<int> callbacks_owed = 0;
};

class StormThread {
 public:
  StormThread(SharedHandles& shared, std::size_t number, std::uint64_t seed)
      : shared_(shared), random_(seed * storm_threads + number), share_(number * share_size) {
    if (number % 2 == 0) pin_ = shared.client.pin(memory_);
    fill_pattern(memory_, idle_position);
  }

  void step() {
    const std::size_t index = below(shared_.sets.size());
    const std::optional<Error> error = error_of([&] { act(shared_.get(index)); });
    fill_pattern(memory_, idle_position);
    std::this_thread::yield();
    EXPECT_TRUE(has_pattern(memory_, idle_position)) << "memory was touched after its operation ended";
    if (!error) return;
    expect_ordinary(*error);
    if (error->errc() != Errc::closed && error->errc() != Errc::stale) return;
    if (const auto again = error_of([&] { shared_.renew(index); })) expect_ordinary(*again);
  }

 private:
  static constexpr std::size_t room = 48_KiB;
  static constexpr std::uint64_t share_size = child_region_size / storm_threads;
  static constexpr std::uint64_t idle_position = 12'345;

  static void expect_ordinary(const Error& error) {
    EXPECT_TRUE(
        fails({Errc::cancelled, Errc::closed, Errc::stale, Errc::connection_lost, Errc::timed_out, Errc::server_full},
              [&] { throw Error(error); }));
  }

  std::size_t below(std::size_t limit) { return random_() % limit; }

  /// Waits for it, or cancels it first, or drops it. False if it was dropped.
  template <class T>
  bool finish(Operation<T> operation) {
    const std::size_t dice = below(10);
    if (dice < 4) operation.wait_for(Duration(below(2)));
    if (dice == 0) return false;
    if (dice < 3) operation.cancel();
    operation.wait();
    return true;
  }

  void expect_arrived(ConstBytes bytes, std::uint64_t position) {
    EXPECT_TRUE(has_pattern(bytes, position));
    ++shared_.successes;
  }

  void act(const SharedHandles::Set& set) {
    const std::size_t size = 1 + below(below(3) == 0 ? room : 900);
    const Bytes out = Bytes(memory_).first(size);
    const Bytes in = Bytes(memory_).last(size);
    const std::uint64_t position = below(share_size - room);
    const std::size_t dice = below(100);
    if (dice < 20) {
      set.data.read(position, in);
      expect_arrived(in, position);
    } else if (dice < 45) {
      if (finish(set.data.async_read(position, in))) expect_arrived(in, position);
    } else if (dice < 60) {
      // Each offset only ever gets the same bytes, so a failed write that lands late does no harm.
      const std::uint64_t offset = share_ + position;
      fill_pattern(out, offset);
      if (finish(set.scratch.async_write(offset, out).then([&] { return set.scratch.async_read(offset, in); }))) {
        expect_arrived(in, offset);
      }
    } else if (dice < 80) {
      fill_pattern(out, position);
      if (dice < 70) set.node.call("echo", {}, {.input = out, .output = in});
      if (dice < 70 || finish(set.node.async_call("echo", {}, {.input = out, .output = in}))) {
        expect_arrived(in, position);
      }
    } else if (dice < 85) {
      EXPECT_FALSE(finish(set.node.async_call("park", {}, {.output = in, .timeout = 5ms}))) << "it is never answered";
    } else if (dice < 95) {
      call_back(set);
    } else if (dice < 98) {
      (dice < 97 ? set.data : set.scratch).close();
    } else {
      set.node.close();
    }
  }

  /// Whichever thread waits runs the callback. Only a client that is closed may drop it.
  void call_back(const SharedHandles::Set& set) {
    ++shared_.callbacks_owed;
    const std::shared_ptr<int> runs(new int(0), [&shared = shared_](const int* count) {
      EXPECT_LE(*count, 1);
      --shared.callbacks_owed;
      delete count;
    });
    set.node.async_call("echo", "back").on_done([runs](Result<Reply> reply) {
      ++*runs;
      if (!reply) return expect_ordinary(reply.error());
      EXPECT_EQ(reply.value().result, "back");
    });
    shared_.client.wait(Duration(below(2)));
  }

  SharedHandles& shared_;
  std::mt19937_64 random_;
  std::uint64_t share_;  ///< Where this thread's part of `scratch` starts.
  std::vector<std::byte> memory_ = std::vector<std::byte>(2 * room);
  Buffer pin_;
};

LONGARM_SCENES(SharedStorms, media());

TEST_P(SharedStorms, WhatSucceedsIsRightAndEverythingEndsOnce) {
  // The strict fabric exists only in this process, so there connections are cut instead.
  std::optional<Child> process;
  if (strict) {
    publish_pattern("data", child_region_size);
    publish_zeros("scratch", child_region_size);
  } else {
    process = Child::server(server_options.listen.at(0), *server_options.transport);
  }
  const std::string where = strict ? address() : process->address();
  client_options.shared = true;

  for (const std::uint64_t seed : storm_seeds()) {
    SCOPED_TRACE(announce_seed(seed));
    SharedHandles shared{Client(client_options), where};
    for (std::size_t index = 0; index < shared.sets.size(); ++index) shared.renew(index);
    std::deque<StormThread> actors;
    std::vector<std::jthread> threads;
    while (actors.size() < storm_threads) {
      threads.emplace_back([&actor = actors.emplace_back(shared, actors.size(), seed)](const std::stop_token& stop) {
        while (!stop.stop_requested()) actor.step();
      });
    }
    for (int blows = 0;; ++blows) {
      const int wanted = shared.successes + 200;
      EXPECT_TRUE(eventually([&] { return shared.successes >= wanted; }, 60s)) << "the storm is stuck";
      if (blows == 2 || shared.successes < wanted) break;
      if (strict) {
        strict->cut();
      } else {
        process->kill();
        process = Child::server(where, *server_options.transport);
      }
    }
    shared.client.close();  // Under the threads' feet.
    threads.clear();
    EXPECT_EQ(shared.callbacks_owed, 0);
    EXPECT_TRUE(fails(Errc::closed, [&] { shared.get(0).node.call("echo"); }));
  }
}

}  // namespace
}  // namespace longarm::test
