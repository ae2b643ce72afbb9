#include "client/rails/rail_worker.hpp"

#include "client/engine.hpp"
#include "client/transfer/transfer_kinds.hpp"

namespace longarm::detail {
namespace {

/// Stripes of very many short extents are small, however much the queue would give.
constexpr std::size_t most_shares = 64;

class DialTask final : public PeerTask {
 public:
  DialTask(Peer& its_peer, Duration limit) : PeerTask(its_peer, Kind::connect, limit) {}

 private:
  [[nodiscard]] std::string activity() const override { return "connecting to"; }
};

}  // namespace

RailWorker::~RailWorker() {
  LONGARM_INVARIANT(stripes_.empty());
  end_dialing(true);
}

std::function<void()> RailWorker::waker() {
  const auto due = std::make_shared<std::atomic<bool>>(false);
  return [due, mailbox = scheduler_.loop().mailbox(), self = weak_from_this()] {
    if (due->exchange(true)) return;
    mailbox->post([due, self] {
      *due = false;
      const std::shared_ptr<RailWorker> carrier = self.lock();
      if (!carrier) return;
      carrier->scheduler_.note_caught_up();
      carrier->advance();
    });
  };
}

std::optional<Error> RailWorker::collect(Peer& peer) {
  std::optional<Error> blame;
  stripes_.remove_if([&](const Carried& carried) {
    if (!carried.transfer->ended()) return false;
    const std::optional<Error> failure = carried.transfer->error;
    scheduler_.destroy(*carried.transfer);
    if (!failure) {
      queue_->succeed(*rail_, carried.stripe);
      return true;
    }
    // A connection that is up has either finished its writes, or had its predecessor destroyed.
    if (carried.stripe.job->opcode == fabric::Opcode::write && peer.domain() == nullptr)
      queue_->add_unfenced(peer.connection_id());
    if (StripeQueue::blames_link(*failure)) blame = failure;
    queue_->fail(*rail_, carried.stripe, *failure);
    return true;
  });
  return blame;
}

void RailWorker::stop_stripes() {
  for (const Carried& carried : stripes_) {
    if (const auto stopped = queue_->stopped(*rail_, *carried.stripe.job))
      carried.transfer->give_up(stopped->first, stopped->second);
  }
}

void RailWorker::take_stripes(Peer& peer) {
  while (stripes_.size() < most_shares) {
    const std::shared_ptr<StripedJob> job = queue_->next_job(*rail_);
    const std::shared_ptr<OpenRegion> region = job ? region_for(*job) : nullptr;
    std::optional<Stripe> stripe = region ? queue_->take(*rail_, job, peer.round_trip()) : std::nullopt;
    if (!stripe) return;
    Task* task = nullptr;
    try {
      region->check_usable();
      std::erase(stripe->fences, peer.connection_id());
      peer.fence(stripe->fences);
      auto& transfer = scheduler_.make<BatchTransfer>(region, job->opcode, stripe->parts, WaitOptions{job->timeout});
      transfer.flushes = job->opcode == fabric::Opcode::write;  // What follows it may go through another card.
      task = &transfer.enqueue();
    } catch (...) {
      task = &failed_task(scheduler_);
    }
    task->observer = this;
    stripes_.push_back({std::move(*stripe), task});
    if (task->ended()) return wake_();
  }
}

void RailWorker::note_connection(const Peer* peer) {
  const std::uint64_t id = peer != nullptr && peer->domain() != nullptr ? peer->connection_id() : 0;
  if (std::exchange(noted_connection_, id) == id) return;
  const std::optional<ConnectionInfo> connection = id != 0 ? std::optional(peer->info()) : std::nullopt;
  queue_->set_connection(*rail_, connection ? &*connection : nullptr);
}

void RailWorker::dial(Peer& peer, Duration timeout) {
  if (dialing_ != nullptr) return;
  auto& task = scheduler_.make<DialTask>(peer, timeout);
  task.observer = this;
  dialing_ = &task;
  peer.start_connect(task);
}

std::optional<Error> RailWorker::end_dialing(bool now) {
  if (dialing_ == nullptr || !(now || dialing_->ended())) return std::nullopt;
  dialing_->observer = nullptr;
  dialing_->give_up({Errc::cancelled, "no transfer needs the connection"});
  std::optional<Error> failure = dialing_->error;
  scheduler_.destroy(*std::exchange(dialing_, nullptr));
  return failure;
}

}  // namespace longarm::detail
