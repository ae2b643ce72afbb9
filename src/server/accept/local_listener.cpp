#include "server/accept/local_listener.hpp"

#include <sys/socket.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "local/socket.hpp"

namespace longarm::detail {

std::uint64_t Tickets::issue(const std::shared_ptr<Export>& region) {
  const std::uint64_t ticket = random_id();
  const std::lock_guard lock(mutex_);
  issued_.emplace(ticket, region);
  return ticket;
}

std::shared_ptr<Export> Tickets::redeem(std::uint64_t ticket) {
  const std::lock_guard lock(mutex_);
  const auto entry = issued_.extract(ticket);
  return entry ? entry.mapped().lock() : nullptr;
}

LocalDoor::LocalDoor(link::EventLoop& loop, Tickets& tickets, const StatusPage& status)
    : loop_(loop),
      tickets_(tickets),
      status_(status),
      listener_(link::listen_locally(tickets.socket_name())),
      resume_(loop, [this] { listen(); }) {
  listen();
}

void LocalDoor::listen() {
  watch_.emplace(loop_, listener_.get(), [this] { admit(); });
}

void LocalDoor::admit() {
  constexpr std::size_t most_visitors = 64;
  for (std::size_t count = 0; count < most_visitors; ++count) {
    Descriptor socket(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket) {
      if (errno == EAGAIN) return;
      log(LogLevel::warning, "{}", errno_error("accept a local client").what());
      watch_.reset();  // It would stay readable, and spin the thread.
      resume_.set(Clock::now() + 100ms);
      return;
    }
    if (serve(socket.get())) continue;
    // A real client sends its ticket at once, so the one that has waited longest is the least likely to be one.
    if (visitors_.size() == most_visitors) visitors_.pop_front();
    const auto visitor = visitors_.emplace(visitors_.end());
    visitor->socket = std::move(socket);
    visitor->watch.emplace(loop_, visitor->socket.get(), [this, visitor] {
      if (serve(visitor->socket.get())) visitors_.erase(visitor);
    });
  }
}

bool LocalDoor::serve(int socket) {
  const std::optional<std::uint64_t> ticket = link::receive_ticket(socket);
  if (!ticket) return false;
  try {
    const std::shared_ptr<Export> region = tickets_.redeem(*ticket);
    if (region && !region->revoked()) link::send_descriptors(socket, region->memory().file.get(), status_.fd());
  } catch (const Error& error) {
    log(LogLevel::debug, "a local client got no descriptor: {}", error.what());
  }
  return true;
}

}  // namespace longarm::detail
