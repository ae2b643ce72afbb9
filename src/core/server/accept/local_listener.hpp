#pragma once
// Hands the descriptors of regions and of rings to clients on this host that bring a ticket.

#include <list>
#include <optional>
#include <unordered_map>

#include "base/random.hpp"
#include "loop/event_loop.hpp"
#include "server/names/served_region.hpp"

namespace longarm::detail {

/// The server's side of a connection's rings, between the thread that makes them and the one that uses them.
/// They are made only when their ticket is redeemed, so an offer holds no descriptor.
class OfferedRings {
 public:
  /// Returns the memfd for the client.
  Descriptor make();
  /// Empty unless they have been made.
  Mapping take();

 private:
  std::mutex mutex_;
  Mapping memory_;
};

/// Thread-safe.
class Tickets {
 public:
  /// A region with its grant, or else rings.
  struct Redemption {
    std::weak_ptr<ServedRegion> region{};
    std::weak_ptr<Grant> grant{};
    std::weak_ptr<OfferedRings> rings{};
  };

  /// The random name of the listener's socket.
  [[nodiscard]] std::uint64_t socket_name() const { return socket_name_; }

  std::uint64_t issue(Redemption redemption);
  /// A ticket works once. An unknown one gets nothing.
  Redemption redeem(std::uint64_t ticket);

 private:
  const std::uint64_t socket_name_ = random_id();

  std::mutex mutex_;
  std::unordered_map<std::uint64_t, Redemption> issued_;
};

class LocalListener {
 public:
  LocalListener(loop::EventLoop& loop, Tickets& tickets, const StatusPage& status);

 private:
  struct Unticketed {
    Descriptor socket;
    std::optional<loop::Watch> watch;
  };

  void listen();
  void admit();
  /// Returns false if the ticket has not come yet.
  bool serve(int socket);

  loop::EventLoop& loop_;
  Tickets& tickets_;
  const StatusPage& status_;
  Descriptor listener_;
  std::optional<loop::Watch> watch_;
  loop::Timer resume_;
  std::list<Unticketed> unticketed_;
};

}  // namespace longarm::detail
