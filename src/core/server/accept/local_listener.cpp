#include "server/accept/local_listener.hpp"

#include <sys/socket.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "local/socket.hpp"

namespace longarm::detail {

Descriptor OfferedRings::make() {
  Descriptor memfd = create_memfd();
  const std::lock_guard lock(mutex_);
  memory_ = map_and_seal(memfd, fabric::ring_memory_size, Access::read_write);
  return memfd;
}

Mapping OfferedRings::take() {
  const std::lock_guard lock(mutex_);
  return std::move(memory_);
}

std::uint64_t Tickets::issue(Redemption redemption) {
  const std::uint64_t ticket = random_id();
  const std::lock_guard lock(mutex_);
  issued_.emplace(ticket, std::move(redemption));
  return ticket;
}

Tickets::Redemption Tickets::redeem(std::uint64_t ticket) {
  const std::lock_guard lock(mutex_);
  const auto entry = issued_.extract(ticket);
  return entry ? entry.mapped() : Redemption();
}

LocalListener::LocalListener(loop::EventLoop& loop, Tickets& tickets, const StatusPage& status)
    : loop_(loop),
      tickets_(tickets),
      status_(status),
      listener_(local::listen_locally(tickets.socket_name())),
      resume_(loop, [this] { listen(); }) {
  listen();
}

void LocalListener::listen() {
  watch_.emplace(loop_, listener_.get(), [this] { admit(); });
}

void LocalListener::admit() {
  constexpr std::size_t most_unticketed = 64;
  for (std::size_t count = 0; count < most_unticketed; ++count) {
    Descriptor socket =
        Descriptor::make([&] { return accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
    if (!socket) {
      if (errno == EAGAIN) return;
      log(LogLevel::warning, "{}", errno_error("accept a local client").what());
      watch_.reset();  // It would stay readable, and spin the thread.
      resume_.set(Clock::now() + 100ms);
      return;
    }
    if (serve(socket.get())) continue;
    // A real client sends its ticket at once, so the one that has waited longest is the least likely to be one.
    if (unticketed_.size() == most_unticketed) unticketed_.pop_front();
    const auto client = unticketed_.emplace(unticketed_.end());
    client->socket = std::move(socket);
    client->watch.emplace(loop_, client->socket.get(), [this, client] {
      if (serve(client->socket.get())) unticketed_.erase(client);
    });
  }
}

bool LocalListener::serve(int socket) {
  const std::optional<std::uint64_t> ticket = local::receive_ticket(socket);
  if (!ticket) return false;
  try {
    const Tickets::Redemption redemption = tickets_.redeem(*ticket);
    if (const auto rings = redemption.rings.lock()) local::send_descriptors(socket, rings->make().get(), status_.fd());
    const ServedRegionRef region = redemption.region.lock();
    const std::shared_ptr<const Grant> grant = redemption.grant.lock();
    if (!region || !grant) return true;
    const std::shared_ptr<const RegionMemory> mapped = region->mapped();
    if (region->is_mapped_when_open() && !mapped) return true;
    region->holders().unless_closed([&] {
      const RegionMemory& memory = mapped ? *mapped : region->memory();
      // An IPC handle lets its holder write a whole allocation, of which the region may be a read-only part.
      if (memory.kind == RegionMemory::Kind::gpu && !local::is_own_user(socket)) {
        return local::send_descriptors(socket, create_memfd().get(), status_.fd());
      }
      const Descriptor narrowed = grant->access < memory.access ? reopen_for_reading(memory.descriptor) : Descriptor();
      local::send_descriptors(socket, (narrowed ? narrowed : memory.descriptor).get(), status_.fd(), memory.file_stamp);
    });
  } catch (const Error& error) {
    log(LogLevel::debug, "a local client got no descriptor: {}", error.what());
  }
  return true;
}

}  // namespace longarm::detail
