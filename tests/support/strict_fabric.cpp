#include "support/strict_fabric.hpp"

#include <gtest/gtest.h>

#include "base/error.hpp"
#include "support/strict_world.hpp"

namespace longarm::test {
namespace strict {

bool require(bool holds, const char* contract) {
  if (!holds) ADD_FAILURE() << "the fabric's contract was broken: " << contract;
  return holds;
}

bool World::fails(const char* call) { return ++calls[call] == doomed_count && doomed_call == call; }

void World::attempt(const char* call, const Card* card) {
  if (fails(call)) fail(Errc::system, "cannot {}: injected failure", call);
  if (card != nullptr && card->removed) fail(Errc::system, "cannot {}: the device is gone", call);
}

void World::wake(const std::shared_ptr<Link>& link) {
  busy.insert(link);
  changed.notify_all();
}

void World::move_data() {
  std::unique_lock lock(mutex);
  while (!stopping) {
    TimePoint next = never;
    for (const auto& link : std::exchange(busy, {})) {
      const TimePoint again = link->step(Clock::now());
      if (again != never) busy.insert(link);
      next = std::min(next, again);
    }
    if (next == never) {
      changed.wait(lock);
    } else {
      changed.wait_until(lock, next);
    }
  }
}

Counted::Counted(Domain& domain, std::uint64_t Census::*kind) : world_(domain.world), count_(domain.census.*kind) {
  const Lock lock(world_.mutex);
  ++count_;
}

Counted::~Counted() {
  const Lock lock(world_.mutex);
  --count_;
}

namespace {

Census count_objects(World& world, const Card* only) {
  const Lock lock(world.mutex);
  Census total;
  for (const Domain& domain : world.domains) {
    if (only != nullptr && &domain.card != only) continue;
    for (const auto kind : {&Census::devices, &Census::registrations, &Census::windows, &Census::completion_queues,
                            &Census::receive_queues, &Census::queue_pairs, &Census::set_up_objects}) {
      total.*kind += domain.census.*kind;
    }
  }
  return total;
}

void sever_links(World& world, const Card* only, const std::string& why) {
  for (Pair* pair : world.pairs) {
    if (only == nullptr || &pair->domain.card == only) pair->link->sever(why);
  }
}

}  // namespace
}  // namespace strict

CardModel CardModel::rich() {
  return {.capabilities = {.max_mr = 1U << 20U,
                           .max_mr_size = 1024_GiB,
                           .max_msg_sz = 1_GiB,
                           .max_qp = 1U << 17U,
                           .max_qp_wr = 16000,
                           .max_cq = 1024,
                           .max_cqe = 32767,
                           .max_qp_rd_atom = 16,
                           .max_qp_init_rd_atom = 16,
                           .max_res_rd_atom = 1U << 21U,
                           .max_mw = 1U << 16U,
                           .max_srq = 1024,
                           .max_srq_wr = 32767,
                           .max_inline = 188,
                           .needs_registration = true,
                           .autonomous = true,
                           .preallocates_queues = true,
                           .uses_sockets = false,
                           .loses_receives = true},
          .reaches_gpus = true,
          .posts_gpu_writes = true};
}

CardModel CardModel::poor() {
  return {.capabilities = {.max_mr = 4096,
                           .max_mr_size = 1_GiB,
                           .max_msg_sz = 100'000,
                           .max_qp = 256,
                           .max_qp_wr = 24,
                           .max_cq = 64,
                           .max_cqe = 1023,
                           .max_qp_rd_atom = 3,
                           .max_qp_init_rd_atom = 6,
                           .max_res_rd_atom = 512,
                           .needs_registration = true,
                           .autonomous = true,
                           .preallocates_queues = true,
                           .uses_sockets = false},
          .no_room_above = 3_MiB,
          .acknowledges_sends = false};
}

std::ostream& operator<<(std::ostream& out, const Census& census) {
  return out << census.devices << " devices, " << census.registrations << " registrations, " << census.windows
             << " windows, " << census.completion_queues << " completion queues, " << census.receive_queues
             << " receive queues, " << census.queue_pairs << " queue pairs, " << census.set_up_objects
             << " listeners, routes and requests";
}

StrictFabric::StrictFabric(const std::vector<CardModel>& cards) : world_(std::make_shared<strict::World>()) {
  for (const CardModel& model : cards) world_->cards.emplace_back().model = model;
  world_->thread = std::thread([world = world_.get()] { world->move_data(); });
  previous_ = std::exchange(fabric::rdma_opener(), [world = world_](const std::shared_ptr<ThreadPool>&) {
    return strict::open_fabric(world);
  });
}

StrictFabric::~StrictFabric() {
  fabric::rdma_opener() = previous_;
  EXPECT_EQ(census(), Census()) << "fabric objects were leaked";
  {
    const strict::Lock lock(world_->mutex);
    EXPECT_TRUE(world_->fabrics.empty() && world_->managers.empty()) << "a fabric or a manager was leaked";
    world_->stopping = true;
    world_->changed.notify_all();
  }
  world_->thread.join();
}

void StrictFabric::hold() {
  const strict::Lock lock(world_->mutex);
  for (strict::Pair* pair : world_->pairs) {
    if (!std::exchange(pair->link->held, true)) world_->held.push_back(pair->link);
  }
}

void StrictFabric::release() {
  const strict::Lock lock(world_->mutex);
  for (const auto& link : std::exchange(world_->held, {})) {
    link->held = false;
    link->step(Clock::now() + 1s);
    world_->wake(link);
  }
}

void StrictFabric::cut() {
  const strict::Lock lock(world_->mutex);
  strict::sever_links(*world_, nullptr, "the link was cut");
}

void StrictFabric::during_reads(std::function<void()> action) {
  const strict::Lock lock(world_->mutex);
  world_->during_reads = std::move(action);
}

void StrictFabric::set_port(std::size_t card, bool up) {
  const strict::Lock lock(world_->mutex);
  strict::Card& changed = world_->cards.at(card);
  changed.port_up = up;
  strict::announce(*world_, changed, up ? fabric::DeviceEvent::port_up : fabric::DeviceEvent::port_down);
  if (!up) strict::sever_links(*world_, &changed, "the port is down");
}

void StrictFabric::remove(std::size_t card) {
  const strict::Lock lock(world_->mutex);
  strict::Card& gone = world_->cards.at(card);
  gone.removed = true;
  strict::announce(*world_, gone, fabric::DeviceEvent::removed);
  strict::sever_links(*world_, &gone, "the device was removed");
}

void StrictFabric::add(const CardModel& model) {
  const strict::Lock lock(world_->mutex);
  world_->cards.emplace_back().model = model;
}

void StrictFabric::fail_over(std::size_t card) {
  const strict::Lock lock(world_->mutex);
  ++world_->cards.at(card).failovers;
}

void StrictFabric::fail_call(const std::string& name, std::uint64_t nth) {
  const strict::Lock lock(world_->mutex);
  world_->doomed_call = name;
  world_->doomed_count = world_->calls[name] + nth;
}

bool StrictFabric::failed() const {
  const strict::Lock lock(world_->mutex);
  return world_->doomed_count > 0 && world_->calls[world_->doomed_call] >= world_->doomed_count;
}

const std::vector<std::string>& StrictFabric::call_names() {
  // `route` is the search's outcome, and `find_room` a registration that returns null.
  static const std::vector<std::string> names{"open",
                                              "create_manager",
                                              "listen",
                                              "find_route",
                                              "route",
                                              "connect",
                                              "accept",
                                              "register_memory",
                                              "find_room",
                                              "create_window",
                                              "create_completion_queue",
                                              "create_receive_queue",
                                              "start",
                                              "post",
                                              "post_receive",
                                              "post_shared",
                                              "poll",
                                              "arm",
                                              "service",
                                              "service_manager"};
  return names;
}

Census StrictFabric::census() const { return strict::count_objects(*world_, nullptr); }

Census StrictFabric::census(std::size_t card) const { return strict::count_objects(*world_, &world_->cards.at(card)); }

std::uint64_t StrictFabric::transfers() const {
  const strict::Lock lock(world_->mutex);
  return world_->transfers;
}

}  // namespace longarm::test
