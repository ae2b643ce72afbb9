// Handlers that choose where their input goes.

#include "server/wire_scene.hpp"

namespace longarm::test {
namespace {

class Placing : public WireScene {
 protected:
  void TearDown() override { server().stop(); }

  /// Method `place` reads its input into the start of `space`, and answers with its args.
  void handle_place(bool blocking) {
    const Buffer pinned = server().pin(space);
    const auto place = [this, pinned](Call call) {
      EXPECT_TRUE(call.input().empty());
      call.receive(pinned.slice(0, call.input_size()), [this, held = in_use](Call filled) {
        EXPECT_EQ(filled.input().data(), filled.input_size() == 0 ? filled.input().data() : space.data());
        EXPECT_TRUE(fails(Errc::invalid_argument, [&] { filled.receive(filled.input(), [](Call) {}); }, {"once"}));
        filled.reply(filled.args());
      });
    };
    server().handle("place", place, {.blocking = blocking, .places_input = true});
  }

  std::vector<std::byte> space = std::vector<std::byte>(300'000);
  std::shared_ptr<int> in_use = std::make_shared<int>();
};

INSTANTIATE_TEST_SUITE_P(, Placing, testing::ValuesIn(media({Medium::tcp, Medium::rich_card, Medium::poor_card})),
                         medium_name);

TEST_P(Placing, InputLandsWhereTheHandlerSaysAndTakesNoBuffer) {
  std::uint64_t sent = 0;
  for (const bool blocking : {false, true}) {
    handle_place(blocking);
    for (const std::size_t size : {0, 10, 300'000}) {
      const std::vector<std::byte> input = pattern(size, sent += size);
      EXPECT_EQ(connection().call("place", "args", {.input = input}).result, "args");
      EXPECT_TRUE(has_pattern(ConstBytes(space).first(size), sent));
    }
  }
  EXPECT_LT(server().status().buffer_bytes, 300'000U);
  EXPECT_EQ(server().status().counters.call_input_bytes, sent);
  EXPECT_TRUE(eventually([&] { return in_use.use_count() == 1; }));
}

TEST_P(Placing, AHandlerMayAnswerWithoutTheInputOrChooseLater) {
  server().handle("later", parked.handler(), {.places_input = true});
  const std::vector<std::byte> input = pattern(5000);
  Operation<Reply> refused = connection().async_call("later", {}, {.input = input});
  parked.take(client()).reply("no need");
  EXPECT_EQ(refused.wait().result, "no need");
  EXPECT_EQ(server().status().counters.call_input_bytes, 0U);

  Operation<Reply> taken = connection().async_call("later", {}, {.input = input, .output = space});
  Call call = parked.take(client());
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { call.receive(server().allocate(4999), [](Call) {}); }, {"5000"}));
  call.receive(server().allocate(5000), [](Call filled) { filled.reply({}, filled.input()); });
  EXPECT_EQ(taken.wait().output.size(), 5000U);
  EXPECT_TRUE(has_pattern(ConstBytes(space).first(5000)));
}

TEST_P(Placing, TheNextStepOfACallThatHasEndedIsDestroyedWithoutRunning) {
  server().handle("later", parked.handler(), {.places_input = true});
  const std::vector<std::byte> input = pattern(5000);
  for (const bool disconnects : {false, true}) {
    Operation<Reply> given_up = connection().async_call("later", {}, {.input = input});
    Call call = parked.take(client());
    disconnects ? connection().close() : given_up.cancel();
    EXPECT_TRUE(fails(Errc::cancelled, [&] { given_up.wait(); }));
    ASSERT_TRUE(eventually([&] { return call.cancelled(); }));
    call.receive(server().allocate(5000), [held = in_use](Call) { ADD_FAILURE() << "it ran"; });
    EXPECT_TRUE(eventually([&] { return in_use.use_count() == 1; }));
  }
}

}  // namespace
}  // namespace longarm::test
