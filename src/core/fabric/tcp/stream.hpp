#pragma once
// What the two directions of a connection have in common. Neither knows of sockets.

#include <vector>

#include "fabric/queues.hpp"
#include "fabric/tcp/early_input.hpp"
#include "fabric/tcp/fifo.hpp"
#include "fabric/tcp/keys.hpp"

namespace longarm::fabric::tcp {

/// A completion that waits for `poll`.
struct Event {
  Completion completion;
  StreamId stream = 0;
};

struct Stream {
  StreamId id = 0;
  void* owner = nullptr;
  KeyReader& keys;
  Fifo<Event>& events;
  Stash& stash;
  bool crc = false;

  void report(Completion::Kind kind, std::uint32_t receive_id = 0, std::uint32_t length = 0) const {
    events.push({{kind, receive_id, length, owner}, id});
  }
};

/// Hands out the receive that was posted last, so that few are ever touched.
class ReceiveStack final : public SharedReceiveQueue {
 public:
  void post(std::span<const Receive> receives) override {
    for (const Receive& receive : receives) free_.push_back(receive);
  }

  bool take(Receive& into) {
    if (free_.empty()) return false;
    into = free_.back();
    free_.pop_back();
    return true;
  }

 private:
  std::vector<Receive> free_;
};

}  // namespace longarm::fabric::tcp
