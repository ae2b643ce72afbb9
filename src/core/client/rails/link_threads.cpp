#include "client/rails/link_threads.hpp"

#include "client/engine.hpp"

namespace longarm::detail {

void LinkThreads::add(const std::shared_ptr<Board>& board, const PlannedLink& planned, unsigned stream,
                      Transport transport, std::uint64_t server_id) {
  const std::string key = fmt::format("{} {} {}", planned.source.address.host(), stream, to_string(transport));
  auto found = threads_.find(key);
  if (found == threads_.end()) {
    ClientOptions options = options_;
    options.transport = transport;
    options.shared = false;
    EngineRef engine = Engine::create(context_, std::move(options));
    engine.get().network().source = planned.source.address;
    found = threads_.try_emplace(key, std::move(engine), DevicePlace::of_interface(planned.source.interface)).first;
  }
  Thread& thread = found->second;
  auto link = std::make_shared<Link>(thread.engine());
  auto seat =
      std::make_shared<Seat>(fmt::format("{} {}", planned.address.to_string(), stream), thread.place, link->waker());
  if (board->add_seat(seat, planned.address)) thread.run(std::move(link), {board, seat, planned.address, server_id});
}

LinkThreads::Thread::Thread(EngineRef engine, DevicePlace its_place)
    : place(std::move(its_place)), engine_(std::move(engine)), thread_(start_thread("longarm-link", [this] {
        place.move_thread_here();
        Scheduler& scheduler = engine_.get().scheduler();
        const Scheduler::Entry entry(scheduler);
        scheduler.run_until([this] { return stopping_; });
        while (!links_.empty()) std::shared_ptr(links_.front())->leave();
      })) {}

LinkThreads::Thread::~Thread() {
  engine().scheduler().loop().mailbox()->post([this] { stopping_ = true; });
  thread_.join();
}

void LinkThreads::Thread::run(std::shared_ptr<Link> link, Link::Plan plan) {
  engine().scheduler().loop().mailbox()->post([this, started = std::move(link), given = std::move(plan)] {
    started->start(given, [this, at = links_.insert(links_.end(), started)] { links_.erase(at); });
  });
}

}  // namespace longarm::detail
