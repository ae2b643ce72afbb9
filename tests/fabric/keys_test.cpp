#include "fabric/rig.hpp"

namespace longarm::fabric::contract {
namespace {

constexpr unsigned secret = 1;
constexpr unsigned intruding = 2;
constexpr Rights open_to_peers{.remote_read = true, .remote_write = true};

class Keys : public Rig {
 protected:
  /// The server's side tries a key on the client's block. Its connection must end, with no byte moved.
  void expect_refused(Side& intruder, Opcode opcode, const Block& guarded, Target target) {
    const Block own(*server.device, 64, {.read_sink = true});
    own.fill(intruding);
    guarded.fill(secret);
    EXPECT_FALSE(carry_out(intruder, {transfer(opcode, own, target)}));
    EXPECT_TRUE(own.holds(intruding));
    EXPECT_TRUE(guarded.holds(secret));
  }
};

TEST_F(Keys, ARegistrationsKeyDiesWithIt) {
  for (const Opcode opcode : {Opcode::read, Opcode::write}) {
    const Link link = connect();
    Block block(*client.device, 64, open_to_peers);
    const Block own(*server.device, 64, {.read_sink = true});
    const Target target = block;
    ASSERT_TRUE(carry_out(link.far, {transfer(opcode, own, target)}));
    block.registration.reset();
    expect_refused(link.far, opcode, block, target);
  }
}

TEST_F(Keys, GiveOnlyTheirRightsAndTheirRange) {
  const Link link = connect();
  const Block readable(*client.device, 64, {.remote_read = true});
  const Block writable(*client.device, 64, {.remote_write = true});
  expect_refused(link.far, Opcode::write, readable, readable);
  expect_refused(connect().far, Opcode::read, writable, writable);
  expect_refused(connect().far, Opcode::read, readable, {readable.address() + 1, Target(readable).key});
  expect_refused(connect().far, Opcode::write, writable, {writable.address() + 1, Target(writable).key});
}

TEST_F(Keys, OfAnotherFabricAreWorthNothing) {
  const Link link = connect();
  const Block elsewhere(*server.device, 64, open_to_peers);
  expect_refused(link.far, Opcode::read, elsewhere, elsewhere);
}

TEST_F(Keys, ABadOneHarmsNoOtherConnection) {
  const Link good = connect();
  const Block block(*client.device, 64, {.remote_read = true});
  expect_refused(connect().far, Opcode::write, block, block);
  const Block own(*server.device, 64, {.read_sink = true});
  ASSERT_TRUE(carry_out(good.far, {transfer(Opcode::read, own, block)}));
  EXPECT_TRUE(own.holds(secret));
}

class Windows : public Keys {
 protected:
  void SetUp() override {
    if (server.device->capabilities().max_mw == 0) GTEST_SKIP() << "the device has no type 2 windows";
    connect();
    parent.emplace(*client.device, 64, Rights{.local_write = true, .bind = true});
  }

  Target bind(Side& side, bool writable) {
    if (!window) window = client.device->create_window();
    const std::uint32_t key = window->next_key();
    EXPECT_TRUE(carry_out(side, {{.opcode = Opcode::bind,
                                  .window_writable = writable,
                                  .length = 64,
                                  .local = parent->bytes().data(),
                                  .remote_key = key,
                                  .window = window.get(),
                                  .parent = parent->registration.get()}}));
    return {parent->address(), key};
  }

  void invalidate(Side& side, Target target) {
    EXPECT_TRUE(carry_out(side, {{.opcode = Opcode::invalidate, .remote_key = target.key, .window = window.get()}}));
  }

  std::optional<Block> parent;
  std::unique_ptr<Window> window;
};

TEST_F(Windows, AKeyDiesWhenInvalidatedAlsoAfterItsTagHasWrapped) {
  for (const unsigned rounds : {1, 300}) {
    for (const Opcode opcode : {Opcode::read, Opcode::write}) {
      const Link link = connect();
      const Block own(*server.device, 64, {.read_sink = true});
      std::vector<Target> used;
      for (unsigned round = 1; round <= rounds; ++round) {
        used.push_back(bind(link.near, opcode == Opcode::write));
        (opcode == Opcode::write ? own : *parent).fill(round);
        ASSERT_TRUE(carry_out(link.far, {transfer(opcode, own, used.back())}));
        ASSERT_TRUE(own.holds(round) && parent->holds(round));
        invalidate(link.near, used.back());
      }
      if (rounds > 256) {
        EXPECT_EQ(used[0].key, used[256].key);
      }
      expect_refused(link.far, opcode, *parent, used.back());
    }
  }
}

TEST_F(Windows, AnEarlierKeyDoesNotOpenALaterBind) {
  const Link link = connect();
  const Target earlier = bind(link.near, true);
  invalidate(link.near, earlier);
  bind(link.near, true);
  expect_refused(link.far, Opcode::write, *parent, earlier);
}

TEST_F(Windows, DestroyingABoundOneRevokesItsKey) {
  const Link link = connect();
  const Target target = bind(link.near, true);
  window.reset();
  expect_refused(link.far, Opcode::write, *parent, target);
}

TEST_F(Windows, WorkOnlyOnTheQueuePairThatBoundThem) {
  const Target target = bind(connect().near, false);
  expect_refused(connect().far, Opcode::read, *parent, target);
}

TEST_F(Windows, GiveOnlyTheirOwnRight) {
  for (const bool writable : {false, true}) {
    const Link link = connect();
    expect_refused(link.far, writable ? Opcode::read : Opcode::write, *parent, bind(link.near, writable));
    window.reset();
  }
}

}  // namespace
}  // namespace longarm::fabric::contract
