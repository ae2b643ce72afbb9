#pragma once
// Hands regions' descriptors to clients on this host that bring a ticket.

#include <list>
#include <optional>
#include <unordered_map>

#include "base/random.hpp"
#include "loop/event_loop.hpp"
#include "server/names/export.hpp"

namespace longarm::detail {

/// Thread-safe.
class Tickets {
 public:
  /// The random name of the listener's socket.
  [[nodiscard]] std::uint64_t socket_name() const { return socket_name_; }

  std::uint64_t issue(const ExportRef& region);
  /// A ticket works once. Null if it is unknown, or its region has gone.
  ExportRef redeem(std::uint64_t ticket);

 private:
  const std::uint64_t socket_name_ = random_id();

  std::mutex mutex_;
  std::unordered_map<std::uint64_t, std::weak_ptr<Export>> issued_;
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
