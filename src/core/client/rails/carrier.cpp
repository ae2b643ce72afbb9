#include "client/rails/carrier.hpp"

#include "client/engine.hpp"
#include "client/transfer/transfer_kinds.hpp"

namespace longarm::detail {
namespace {

/// Shares of very many short extents are small, however much the board would give.
constexpr std::size_t most_shares = 64;

class DialTask final : public PeerTask {
 public:
  DialTask(Peer& its_peer, Duration limit) : PeerTask(its_peer, Kind::connect, limit) {}

 private:
  [[nodiscard]] std::string activity() const override { return "connecting to"; }
};

}  // namespace

Carrier::~Carrier() {
  LONGARM_INVARIANT(shares_.empty());
  end_dialing(true);
}

std::function<void()> Carrier::waker() {
  const auto due = std::make_shared<std::atomic<bool>>(false);
  return [due, mailbox = scheduler_.loop().mailbox(), self = weak_from_this()] {
    if (due->exchange(true)) return;
    mailbox->post([due, self] {
      *due = false;
      const std::shared_ptr<Carrier> carrier = self.lock();
      if (!carrier) return;
      carrier->scheduler_.note_caught_up();
      carrier->advance();
    });
  };
}

std::optional<Error> Carrier::collect(Peer& peer) {
  std::optional<Error> blame;
  shares_.remove_if([&](const Carried& carried) {
    if (!carried.transfer->ended()) return false;
    const std::optional<Error> failure = carried.transfer->error;
    scheduler_.destroy(*carried.transfer);
    if (!failure) {
      board_->succeed(*seat_, carried.share);
      return true;
    }
    // A connection that is up has either finished its writes, or had its predecessor destroyed.
    if (carried.share.job->opcode == fabric::Opcode::write && peer.domain() == nullptr)
      board_->add_unfenced(peer.connection_id());
    if (Board::blames_link(*failure)) blame = failure;
    board_->fail(*seat_, carried.share, *failure);
    return true;
  });
  return blame;
}

void Carrier::stop_shares() {
  for (const Carried& carried : shares_) {
    if (const auto stopped = board_->stopped(*seat_, *carried.share.job))
      carried.transfer->give_up(stopped->first, stopped->second);
  }
}

void Carrier::take_shares(Peer& peer) {
  while (shares_.size() < most_shares) {
    const std::shared_ptr<SpreadJob> job = board_->next_job(*seat_);
    const std::shared_ptr<OpenRegion> region = job ? region_for(*job) : nullptr;
    std::optional<Share> share = region ? board_->take(*seat_, job, peer.round_trip()) : std::nullopt;
    if (!share) return;
    Task* task = nullptr;
    try {
      region->check_usable();
      std::erase(share->fences, peer.connection_id());
      peer.fence(share->fences);
      auto& transfer = scheduler_.make<BatchTransfer>(region, job->opcode, share->parts, WaitOptions{job->timeout});
      transfer.flushes = job->opcode == fabric::Opcode::write;  // What follows it may go through another card.
      task = &transfer.enqueue();
    } catch (...) {
      task = &failed_task(scheduler_);
    }
    task->observer = this;
    shares_.push_back({std::move(*share), task});
    if (task->ended()) return wake_();
  }
}

void Carrier::note_connection(const Peer* peer) {
  const std::uint64_t id = peer != nullptr && peer->domain() != nullptr ? peer->connection_id() : 0;
  if (std::exchange(noted_connection_, id) == id) return;
  const std::optional<ConnectionInfo> connection = id != 0 ? std::optional(peer->info()) : std::nullopt;
  board_->set_connection(*seat_, connection ? &*connection : nullptr);
}

void Carrier::dial(Peer& peer, Duration timeout) {
  if (dialing_ != nullptr) return;
  auto& task = scheduler_.make<DialTask>(peer, timeout);
  task.observer = this;
  dialing_ = &task;
  peer.start_connect(task);
}

std::optional<Error> Carrier::end_dialing(bool now) {
  if (dialing_ == nullptr || !(now || dialing_->ended())) return std::nullopt;
  dialing_->observer = nullptr;
  dialing_->give_up({Errc::cancelled, "no transfer needs the connection"});
  std::optional<Error> failure = dialing_->error;
  scheduler_.destroy(*std::exchange(dialing_, nullptr));
  return failure;
}

}  // namespace longarm::detail
