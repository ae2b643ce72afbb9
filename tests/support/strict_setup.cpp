// The strict fabric's connection manager, which has a port space of its own.

#include <unistd.h>
#include "base/error.hpp"
#include "support/strict_world.hpp"

namespace longarm::test::strict {
namespace {

using Cause = fabric::CloseReason::Cause;

std::vector<std::byte> padded(ConstBytes data, std::size_t size) {
  require(data.size() <= size, "private data fits its limit");
  std::vector<std::byte> all(data.begin(), data.end());
  all.resize(size);
  return all;
}

SocketAddress with_next_port(const SocketAddress& address) {
  static std::atomic<unsigned> next = std::random_device()();
  return address.with_port(static_cast<std::uint16_t>(32768 + next++ % 28000));
}

}  // namespace

/// A device, with the domain behind it.
struct Opened {
  Domain* domain = nullptr;
  std::shared_ptr<fabric::Device> device;
};

class OpenFabric final : public fabric::Fabric {
 public:
  explicit OpenFabric(std::shared_ptr<World> all) : world(std::move(all)) { world->fabrics.insert(this); }
  ~OpenFabric() override {
    const Lock lock(world->mutex);
    require(managers == 0, "a fabric outlives its managers");
    world->fabrics.erase(this);
  }
  std::unique_ptr<fabric::ConnectionManager> create_manager(fabric::ConnectionManager::OnDevice on_device,
                                                            const NetworkOptions& network) override;

  Opened behind(const SocketAddress& address) {
    for (Card& card : world->cards) {
      if (card.removed || std::count(card.model.hosts.begin(), card.model.hosts.end(), address.host()) == 0) continue;
      Opened& entry = opened[&card];
      if (entry.domain == nullptr) {
        entry.domain = &world->domains.emplace_back(Domain{*world, card});
        entry.device = open_device(world, *entry.domain);
      }
      return entry;
    }
    fail(Errc::no_device, "no RDMA device is behind {}", address.host());
  }

  std::shared_ptr<World> world;
  std::map<const Card*, Opened> opened;
  unsigned managers = 0;
};

class StrictManager final : public fabric::ConnectionManager {
 public:
  StrictManager(OpenFabric& parent, OnDevice on_event)
      : owner(parent), world(*parent.world), on_device(std::move(on_event)) {
    ++owner.managers;
    world.managers.insert(this);
  }
  ~StrictManager() override {
    const Lock lock(world.mutex);
    require(children == 0, "a manager outlives its listeners and routes");
    --owner.managers;
    world.managers.erase(this);
  }

  std::unique_ptr<fabric::Listener> listen(const SocketAddress& address, OnRequest on_request) override;
  std::unique_ptr<fabric::Route> find_route(const SocketAddress& address, OnRoute on_route) override;
  [[nodiscard]] int fd() const override { return wakeup_.fd(); }

  void service() override {
    std::unique_lock lock(world.mutex);
    world.attempt("service_manager");
    for (std::size_t left = events_.size(); left > 0 && !events_.empty(); --left) {
      Event event = std::move(events_.front());
      events_.pop_front();
      lock.unlock();
      std::exchange(event.run, nullptr)();
      lock.lock();
    }
    if (events_.empty()) wakeup_.clear();
  }

  void queue(const void* subject, std::function<void()> run) {
    events_.push_back({subject, std::move(run)});
    wakeup_.signal();
  }
  /// A listener or a route has gone, and takes its events with it.
  void forget(const void* child) {
    const Lock lock(world.mutex);
    std::erase_if(events_, [&](const Event& event) { return event.subject == child; });
    --children;
  }

  OpenFabric& owner;
  World& world;
  OnDevice on_device;
  std::set<const Card*> handed_out;
  unsigned children = 0;

 private:
  struct Event {
    const void* subject;
    std::function<void()> run;
  };
  std::deque<Event> events_;
  Wakeup wakeup_;
};

class StrictRequest final : public fabric::ConnectRequest {
 public:
  StrictRequest(Opened opened, const SocketAddress& local, std::shared_ptr<Link> link, ConstBytes data)
      : opened_(std::move(opened)),
        counted_(*opened_.domain, &Census::set_up_objects),
        local_(local),
        peer_(with_next_port(local)),
        link_(std::move(link)),
        data_(padded(data, fabric::max_connect_data)) {}
  ~StrictRequest() override { StrictRequest::reject({}); }

  [[nodiscard]] std::shared_ptr<fabric::Device> device() const override { return opened_.device; }
  [[nodiscard]] const SocketAddress& peer_address() const override { return peer_; }
  [[nodiscard]] std::optional<uid_t> peer_user() const override { return geteuid(); }
  [[nodiscard]] const SocketAddress& local_address() const override { return local_; }
  [[nodiscard]] ConstBytes data() const override { return data_; }

  std::unique_ptr<fabric::QueuePair> accept(const fabric::QueuePairConfig& config, ConstBytes data) override {
    Domain& domain = dynamic_cast<Queue&>(*config.completions).domain;
    const Lock lock(domain.world.mutex);
    require(&domain.card == &opened_.domain->card, "a request is accepted on the card that it came to");
    domain.world.attempt("accept", &domain.card);
    if (!require(link_ != nullptr, "a request is answered once")) fail(Errc::system, "the request was answered");
    auto pair = std::make_unique<Pair>(domain, config, std::exchange(link_, nullptr), 1);
    pair->connected = true;
    Pair* active = pair->link->ends[0];
    if (active == nullptr || active->closed) {
      pair->close(Cause::left, "the peer gave up");
    } else {
      active->connected = true;
      active->private_data = padded(data, fabric::max_accept_data);
      active->queue.push({{.kind = fabric::Completion::Kind::established, .owner = active->config.owner}, active});
    }
    return pair;
  }

  void reject(ConstBytes data) noexcept override {
    const Lock lock(opened_.domain->world.mutex);
    if (!link_) return;
    Pair* active = std::exchange(link_, nullptr)->ends[0];
    if (active == nullptr || active->closed) return;
    active->private_data = padded(data, fabric::max_reject_data);
    active->close(Cause::refused, "the connection was refused");
  }

 private:
  Opened opened_;
  Counted counted_;
  SocketAddress local_;
  SocketAddress peer_;
  std::shared_ptr<Link> link_;  // Null once answered.
  std::vector<std::byte> data_;
};

class StrictListener final : public fabric::Listener {
 public:
  StrictListener(StrictManager& manager, Opened opened, const SocketAddress& address,
                 fabric::ConnectionManager::OnRequest on_request)
      : manager_(manager),
        opened_(std::move(opened)),
        counted_(*opened_.domain, &Census::set_up_objects),
        address_(address),
        on_request_(std::move(on_request)) {
    ++manager_.children;
    manager_.world.listeners[address_.to_string()] = this;
  }
  ~StrictListener() override {
    const Lock lock(manager_.world.mutex);
    manager_.world.listeners.erase(address_.to_string());
    manager_.forget(this);
  }

  [[nodiscard]] std::shared_ptr<fabric::Device> device() const override { return opened_.device; }
  [[nodiscard]] const SocketAddress& address() const override { return address_; }
  [[nodiscard]] bool is_stale() const override {
    const Lock lock(manager_.world.mutex);
    return failovers_ != opened_.domain->card.failovers;
  }

  void deliver(const std::shared_ptr<Link>& link, ConstBytes data) {
    auto request = std::make_shared<std::unique_ptr<StrictRequest>>(
        std::make_unique<StrictRequest>(opened_, address_, link, data));
    manager_.queue(this, [this, request] { fabric::ConnectionManager::OnRequest{on_request_}(std::move(*request)); });
  }

 private:
  StrictManager& manager_;
  Opened opened_;
  Counted counted_;
  SocketAddress address_;
  fabric::ConnectionManager::OnRequest on_request_;
  const unsigned failovers_ = opened_.domain->card.failovers;
};

class StrictRoute final : public fabric::Route {
 public:
  StrictRoute(StrictManager& manager, Opened opened, const SocketAddress& address,
              fabric::ConnectionManager::OnRoute on_route)
      : manager_(manager),
        opened_(std::move(opened)),
        counted_(*opened_.domain, &Census::set_up_objects),
        address_(address) {
    ++manager_.children;
    const bool found = !manager_.world.fails("route") && opened_.domain->card.port_up;
    manager_.queue(this, [this, found, report = std::move(on_route)] {
      const Error lost = make_error(Errc::unreachable, "no route to {}: the port is down", address_.host());
      usable_ = found;
      report(found ? nullptr : &lost);
    });
  }
  ~StrictRoute() override { manager_.forget(this); }

  [[nodiscard]] std::shared_ptr<fabric::Device> device() const override { return opened_.device; }

  std::unique_ptr<fabric::QueuePair> connect(const fabric::QueuePairConfig& config, ConstBytes data) override {
    World& world = manager_.world;
    const Lock lock(world.mutex);
    world.attempt("connect", &opened_.domain->card);
    require(std::exchange(usable_, false), "a route is used once, after it is found");
    auto pair = std::make_unique<Pair>(*opened_.domain, config, std::make_shared<Link>(), 0);
    const auto listener = world.listeners.find(address_.to_string());
    if (!opened_.domain->card.port_up) {
      pair->close(Cause::unreachable, "the port is down");
    } else if (listener == world.listeners.end() || listener->second->is_stale()) {
      pair->close(Cause::refused, "nobody listens there");
    } else {
      listener->second->deliver(pair->link, data);
    }
    return pair;
  }

 private:
  StrictManager& manager_;
  Opened opened_;
  Counted counted_;
  SocketAddress address_;
  bool usable_ = false;
};

std::unique_ptr<fabric::ConnectionManager> OpenFabric::create_manager(fabric::ConnectionManager::OnDevice on_device,
                                                                      const NetworkOptions& network) {
  const Lock lock(world->mutex);
  world->attempt("create_manager");
  require(network.traffic_class <= 255U && network.service_level <= 15U && network.ack_timeout <= 31U &&
              network.ack_timeout != 0U,
          "network options are in range");
  return std::make_unique<StrictManager>(*this, std::move(on_device));
}

std::unique_ptr<fabric::Listener> StrictManager::listen(const SocketAddress& address, OnRequest on_request) {
  const Lock lock(world.mutex);
  world.attempt("listen");
  require(!address.is_wildcard(), "a fabric of autonomous devices is never given a wildcard");
  Opened opened = owner.behind(address);
  const SocketAddress bound = address.port() == 0 ? with_next_port(address) : address;
  if (world.listeners.contains(bound.to_string())) throw errno_error("listen on " + bound.to_string(), EADDRINUSE);
  handed_out.insert(&opened.domain->card);
  return std::make_unique<StrictListener>(*this, std::move(opened), bound, std::move(on_request));
}

std::unique_ptr<fabric::Route> StrictManager::find_route(const SocketAddress& address, OnRoute on_route) {
  const Lock lock(world.mutex);
  world.attempt("find_route");
  Opened opened = owner.behind(address);
  handed_out.insert(&opened.domain->card);
  return std::make_unique<StrictRoute>(*this, std::move(opened), address, std::move(on_route));
}

std::shared_ptr<fabric::Fabric> open_fabric(const std::shared_ptr<World>& world) {
  const Lock lock(world->mutex);
  world->attempt("open");
  return std::make_shared<OpenFabric>(world);
}

void announce(World& world, Card& card, fabric::DeviceEvent event) {
  for (StrictManager* manager : world.managers) {
    if (!manager->handed_out.contains(&card)) continue;
    manager->queue(nullptr, [manager, event, device = manager->owner.opened.at(&card).device] {
      if (manager->on_device) manager->on_device(device, event);
    });
    if (event == fabric::DeviceEvent::removed) manager->handed_out.erase(&card);
  }
  if (event != fabric::DeviceEvent::removed) return;
  for (OpenFabric* fabric : world.fabrics) fabric->opened.erase(&card);
}

}  // namespace longarm::test::strict
