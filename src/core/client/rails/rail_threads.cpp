#include "client/rails/rail_threads.hpp"

#include "client/engine.hpp"

namespace longarm::detail {

void RailThreads::add(const std::shared_ptr<StripeQueue>& queue, const PlannedLink& planned, unsigned stream,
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
  auto link = std::make_shared<ExtraRail>(thread.engine());
  auto rail =
      std::make_shared<Rail>(fmt::format("{} {}", planned.address.to_string(), stream), thread.place, link->waker());
  if (queue->add_rail(rail, planned.address)) thread.run(std::move(link), {queue, rail, planned.address, server_id});
}

RailThreads::Thread::Thread(EngineRef engine, DevicePlace its_place)
    : place(std::move(its_place)), engine_(std::move(engine)), thread_(start_thread("longarm-link", [this] {
        place.move_thread_here();
        Scheduler& scheduler = engine_.get().scheduler();
        const Scheduler::Entry entry(scheduler);
        scheduler.run_until([this] { return stopping_; });
        while (!links_.empty()) std::shared_ptr(links_.front())->leave();
      })) {}

RailThreads::Thread::~Thread() {
  engine().scheduler().loop().mailbox()->post([this] { stopping_ = true; });
  thread_.join();
}

void RailThreads::Thread::run(std::shared_ptr<ExtraRail> link, ExtraRail::Plan plan) {
  engine().scheduler().loop().mailbox()->post([this, started = std::move(link), given = std::move(plan)] {
    started->start(given, [this, at = links_.insert(links_.end(), started)] { links_.erase(at); });
  });
}

}  // namespace longarm::detail
