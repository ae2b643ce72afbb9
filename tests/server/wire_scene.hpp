#pragma once
// A server, and a client that speaks the wire protocol by hand.

#include <pthread.h>

#include <atomic>

#include "faults/rogue.hpp"
#include "support/scene.hpp"

namespace longarm::test {

class WireScene : public Scene {
 protected:
  /// Connects at first use. The next message must be the reply.
  template <class Body>
  Heard ask(wire::MessageType type, const Body& body) {
    if (last_id_ == 0) rogue.knock(address()).value();
    rogue.send(encoded({.type = type, .id = ++last_id_}, body));
    Heard reply = rogue.hear().value();
    EXPECT_EQ(reply.header.type, type);
    EXPECT_EQ(reply.header.id, last_id_);
    return reply;
  }
  Heard open_region(const wire::OpenRequest& request) { return ask(wire::MessageType::open, request); }
  Heard open_folder(const wire::OpenRequest& request) { return ask(wire::MessageType::open_folder, request); }
  void close(std::uint64_t id) { EXPECT_EQ(ask(wire::MessageType::close, wire::IdList{{id}}).header.status, 0); }

  static Errc error_in(const Heard& reply) { return static_cast<Errc>(reply.header.status); }

  Rogue rogue{carrier()};

 private:
  std::uint32_t last_id_ = 0;
};

inline std::string name_of_this_thread() {
  std::array<char, 16> name{};
  EXPECT_EQ(pthread_getname_np(pthread_self(), name.data(), name.size()), 0);
  return name.data();
}

/// A region of wrapped memory whose owner runs `on_release` when it is released.
inline Region owned_region(std::function<void()> on_release) {
  auto* const bytes = new std::vector<std::byte>(pattern(64));
  return Region::wrap(*bytes, Access::read, {bytes, [run = std::move(on_release)](const std::vector<std::byte>* owned) {
                                               delete owned;
                                               run();
                                             }});
}

/// The same, setting a flag that may outlive the test.
inline Region owned_region(const std::shared_ptr<std::atomic<bool>>& released) {
  return owned_region([released] { *released = true; });
}

inline std::shared_ptr<std::atomic<bool>> new_flag() { return std::make_shared<std::atomic<bool>>(false); }

}  // namespace longarm::test
