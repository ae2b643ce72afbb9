#include <poll.h>

#include <numeric>
#include <random>
#include <thread>

#include "support/scene.hpp"

namespace longarm::test {
namespace {

LONGARM_SCENES(Operations, media());

/// A coroutine that starts at once and frees itself.
struct Detached {
  struct promise_type {
    Detached get_return_object() { return {}; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { ADD_FAILURE() << "the coroutine threw"; }
  };
};

bool becomes_readable(int fd, Duration limit) {
  pollfd watched{fd, POLLIN, 0};
  return ::poll(&watched, 1, static_cast<int>(limit.count())) == 1;
}

/// Runs a client as an event loop does: never unless its descriptor is readable.
bool run_by_descriptor(const Client& client, const std::function<bool()>& finished) {
  const TimePoint deadline = Clock::now() + 15s;
  while (!finished()) {
    if (Clock::now() > deadline || !becomes_readable(client.fd(), 15s)) return false;
    client.poll();
  }
  return true;
}

TEST_P(Operations, AnOperationStartsWithoutBeingWaitedFor) {
  connection();
  auto call = connection().async_call("park");
  EXPECT_TRUE(eventually([&] { return parked.size() == 1; }));
  EXPECT_FALSE(call.done());
  parked.take(client()).reply();
  call.wait();
}

TEST_P(Operations, AnOutcomeIsTakenOnce) {
  auto call = connection().async_call("echo", "once");
  Operation<Reply> moved = std::move(call);
  EXPECT_EQ(moved.wait().result, "once");
  moved.cancel();
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { moved.wait(); }));
  EXPECT_TRUE(fails(Errc::invalid_argument, [] { Operation<void>().wait(); }));
}

TEST_P(Operations, CallbacksRunOnceAndOnlyInsideWaitOrPoll) {
  alone();
  publish_pattern("data", 4096);
  const RemoteRegion data = connection().open("data");
  const Bytes space = memory(4096, true);
  std::array<int, 33> runs{};
  for (std::size_t i = 0; i < runs.size(); ++i) {
    data.async_read(i * 128, space.subspan(i % 32 * 128, 128))
        .on_done([&runs, i, owned = std::make_unique<int>()](Result<void> result) {
          EXPECT_EQ(result.ok(), i < 32);
          ++runs.at(i);
        });
  }
  EXPECT_EQ(std::accumulate(runs.begin(), runs.end(), 0), 0);
  std::size_t reported = 0;
  EXPECT_TRUE(eventually([&] { return (reported += client().poll()) == runs.size(); }));
  EXPECT_EQ(client().wait(5ms), 0U);
  EXPECT_EQ(std::count(runs.begin(), runs.end(), 1), 33);
  EXPECT_TRUE(has_pattern(space));
}

TEST_P(Operations, ACallbackMayStartWaitForAndDropThings) {
  alone();
  publish_pattern("data", 64);
  std::optional<RemoteRegion> data = client().connect(address()).open("data");
  const Bytes into = memory(8, false);
  int reads = 0;
  std::function<void(Result<void>)> again = [&](Result<void> result) {
    result.value();
    EXPECT_EQ(connection().call("echo", "nested").result, "nested");
    if (++reads == 5) return data.reset();
    data->async_read(reads, into).on_done(again);
  };
  data->async_read(0, into).on_done(again);
  ASSERT_TRUE(eventually(client(), [&] { return !data; }));
  EXPECT_TRUE(has_pattern(into, 4));
}

TEST_P(Operations, WhatACallbackThrowsComesOutOfWaitAndLosesNoOtherCallback) {
  alone();
  int runs = 0;
  for (int i = 0; i < 3; ++i) {
    connection().async_call("echo").on_done([&](Result<Reply>) {
      ++runs;
      throw std::logic_error("from the callback");
    });
  }
  int caught = 0;
  for (const TimePoint end = Clock::now() + 15s; runs < 3 && Clock::now() < end;) {
    try {
      client().wait(5ms);
    } catch (const std::logic_error&) {
      ++caught;
    }
  }
  EXPECT_EQ(caught, 3);
  EXPECT_EQ(connection().call("echo", "after").result, "after");
}

TEST_P(Operations, DroppingAClientDestroysItsCallbacksUncalled) {
  const auto captured = std::make_shared<int>();
  {
    const Client doomed(client_options);
    doomed.connect(address()).async_call("park").on_done([captured](Result<Reply>) { ++*captured; });
    ASSERT_TRUE(eventually(doomed, [&] { return parked.size() == 1; }));
  }
  EXPECT_EQ(captured.use_count(), 1);
  EXPECT_EQ(*captured, 0);
  const Call call = parked.take(client());
  EXPECT_TRUE(eventually([&] { return call.cancelled(); }));
}

Detached read_by_coroutine(Client client, std::string address, Bytes into, std::optional<Errc>& ending) {
  const Connection connection = co_await client.async_connect(address);
  const RemoteRegion data = co_await connection.async_open("data");
  co_await data.async_read(5, into);
  try {
    co_await connection.async_call("nonesuch");
  } catch (const Error& error) {
    ending = error.errc();
  }
}

TEST_P(Operations, ACoroutineAwaitsValuesAndErrors) {
  alone();
  publish_pattern("data", 64);
  const Bytes into = memory(32, false);
  std::optional<Errc> ending;
  read_by_coroutine(client(), address(), into, ending);
  ASSERT_TRUE(eventually(client(), [&] { return ending.has_value(); }));
  EXPECT_EQ(ending, Errc::unknown_method);
  EXPECT_TRUE(has_pattern(into, 5));
}

TEST_P(Operations, WaitAllEndsEveryOperationBeforeItThrowsTheFirstError) {
  publish_pattern("data", 1_MiB);
  const RemoteRegion data = connection().open("data");
  const Bytes into = memory(1_MiB, false);
  auto bad = data.async_write(0, "x");
  auto read = data.async_read(0, into);
  auto worse = connection().async_call("nonesuch");
  auto call = connection().async_call("echo", "kept");
  EXPECT_TRUE(fails(Errc::access_denied, [&] { wait_all(bad, read, worse, call); }));
  EXPECT_TRUE(read.done() && worse.done() && call.done());
  EXPECT_TRUE(has_pattern(into));
  EXPECT_EQ(call.wait().result, "kept");
}

TEST_P(Operations, WaitAnyGivesEachOperationAsItEnds) {
  std::vector<Operation<Reply>> calls;
  calls.push_back(connection().async_call("park"));
  calls.push_back(connection().async_call("echo"));
  EXPECT_EQ(wait_any(calls), 1U);
  calls[1].wait();
  parked.take(client()).reply();
  EXPECT_EQ(wait_any(calls[1], calls[0]), 1U);
  calls[0].wait();
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { wait_any(calls); }));
}

TEST_P(Operations, CancelledAndDroppedReadsLeaveTheirBuffersAlone) {
  publish_pattern("data", 4_MiB);
  const RemoteRegion data = connection().open("data");
  for (const bool pinned : {true, false}) {
    const Bytes space = memory(4_MiB, pinned);
    {
      std::vector<Operation<void>> reads(16);
      for (std::size_t i = 0; i < 16; ++i) reads[i] = data.async_read(0, space.subspan(i * 256_KiB, 256_KiB));
      for (std::size_t i = 0; i < 16; i += 2) reads[i].cancel();
      for (std::size_t i = 0; i < 16; i += 2) {
        const Result<void> result = reads[i].result();
        EXPECT_TRUE(result.ok() ? has_pattern(space.subspan(i * 256_KiB, 256_KiB))
                                : result.error().errc() == Errc::cancelled);
      }
    }
    fill_pattern(space, 99);
    data.read(0, memory(1, false));
    EXPECT_TRUE(has_pattern(space, 99));
  }
}

TEST_P(Operations, AConnectOrOpenThatWaitsCanBeCancelled) {
  auto opening = connection().async_open("never", {.wait = true});
  run_for(client(), 5ms);
  opening.cancel();
  EXPECT_TRUE(fails(Errc::cancelled, [&] { opening.wait(); }));
  server().stop();
  auto connecting = client().async_connect(address());
  run_for(client(), 5ms);
  connecting.cancel();
  EXPECT_TRUE(fails(Errc::cancelled, [&] { connecting.wait(); }));
}

TEST_P(Operations, ATimeoutIsPerClientUnlessTheOperationHasItsOwn) {
  alone();
  client_options.timeout = 60ms;
  const Connection patient = client().connect(address(), {.timeout = 15s});
  auto endless = patient.async_call("park", "endless", {.timeout = Duration::max()});
  Call answerable = parked.take(client());
  const TimePoint start = Clock::now();
  EXPECT_TRUE(fails(Errc::timed_out, [&] { patient.call("park"); }, {"park", "60 ms"}));
  EXPECT_GE(Clock::now() - start, 60ms);
  answerable.reply("late");
  EXPECT_EQ(endless.wait().result, "late");
}

TEST_P(Operations, AnEventLoopCanDriveEverythingFromOneDescriptor) {
  alone();
  publish_pattern("data", 1_MiB, Access::read_write);
  const int fd = client().fd();
  const auto finish = [&](auto operation) {
    EXPECT_TRUE(run_by_descriptor(client(), [&] { return operation.done(); }));
    return operation.wait();
  };
  const Connection node = finish(client().async_connect(address()));
  const RemoteRegion data = finish(node.async_open("data"));
  const Bytes input = memory(1_MiB, false);
  const Bytes output = memory(1_MiB, true);
  finish(data.async_read(0, input));
  finish(data.async_write(0, input));
  finish(node.async_call("echo", {}, {.input = input, .output = output}));
  EXPECT_TRUE(has_pattern(output));

  int ended = 0;
  data.async_read(2_MiB, input).on_done([&](Result<void>) { ++ended; });
  EXPECT_TRUE(becomes_readable(fd, 0ms)) << "an operation that failed at once is work too";
  node.async_call("park", {}, {.timeout = 20ms}).on_done([&](Result<Reply>) { ++ended; });
  EXPECT_TRUE(run_by_descriptor(client(), [&] { return ended == 2; }));
  EXPECT_EQ(client().fd(), fd);
  EXPECT_TRUE(eventually([&] { return client().poll() == 0 && !becomes_readable(fd, 20ms); }));
}

TEST_P(Operations, TheDescriptorStillWorksAfterABlockingCall) {
  alone();
  const int fd = client().fd();
  auto call = connection().async_call("park", {}, {.output = memory(1, false)});
  Call pending = parked.take(client());
  connection().call("echo");
  pending.reply({}, pattern(1));
  ASSERT_TRUE(eventually([&] { return server().status().counters.call_output_bytes == 1; }));
  EXPECT_TRUE(becomes_readable(fd, 500ms));
  EXPECT_TRUE(run_by_descriptor(client(), [&] { return call.done(); }));
}

TEST_P(Operations, NoOrderOfDestructionIsWrong) {
  publish_pattern("data", 64_KiB);
  std::minstd_rand random(1);
  for (int round = 0; round < 8; ++round) {
    auto context = std::make_optional<Context>();
    auto owner = std::make_optional<Client>(*context, client_options);
    std::optional node = owner->connect(address());
    std::optional data = node->open("data");
    std::optional buffer = owner->allocate(64_KiB);
    std::optional read = data->async_read(0, *buffer);
    std::vector<std::function<void()>> drops{[&] { context.reset(); }, [&] { owner.reset(); }, [&] { node.reset(); },
                                             [&] { data.reset(); }, [&] { buffer.reset(); }};
    drops.emplace_back([&] {
      if (round % 2 == 0) read->wait();
      read.reset();
    });
    std::shuffle(drops.begin(), drops.end(), random);
    for (const auto& drop : drops) drop();
  }
  EXPECT_TRUE(eventually([&] { return server().status().clients.empty(); }));
}

TEST_P(Operations, AHandleMayBeReplacedByOneOfAnotherClient) {
  publish_pattern("data", 64);
  Connection node = Client(client_options).connect(address());
  RemoteRegion data = open(address() + "/data", client_options);
  node = connection();
  data = node.open("data");
  const Bytes into = memory(64, false);
  data.read(0, into);
  EXPECT_TRUE(has_pattern(into));
  EXPECT_TRUE(eventually([&] { return server().status().clients.size() == 1; }));
}

TEST_P(Operations, ClientsOnOneContextShareItsPinnedMemory) {
  publish_pattern("data", 1_MiB);
  const Context context;
  const Buffer shared = context.allocate(1_MiB);
  {
    std::vector<std::jthread> threads;
    for (std::size_t offset = 0; offset < 1_MiB; offset += 256_KiB) {
      threads.emplace_back([&, offset, where = address()] {
        const Client own(context, client_options);
        const RemoteRegion data = own.connect(where).open("data");
        for (int i = 0; i < 4; ++i) data.read(0, context.allocate(4096));
        data.read(offset, shared.slice(offset, 256_KiB));
      });
    }
  }
  EXPECT_TRUE(has_pattern(shared));
  const Client last(context, client_options);
  const RemoteRegion data = last.connect(address()).open("data");
  data.read(0, shared.slice(0, 1));
  const Client other(context, client_options);
  const RemoteRegion same = other.connect(address()).open("data");
  const std::uint64_t before = total(other.status().devices, &DeviceStatus::registrations_made);
  same.read(0, shared);
  EXPECT_EQ(total(other.status().devices, &DeviceStatus::registrations_made), before);
}

TEST_P(Operations, AClientMayMoveToAnotherThreadWithWorkInFlight) {
  auto call = connection().async_call("echo", "moved");
  std::thread([&] { EXPECT_EQ(call.wait().result, "moved"); }).join();
  EXPECT_EQ(connection().call("echo", "back").result, "back");
}

}  // namespace
}  // namespace longarm::test
