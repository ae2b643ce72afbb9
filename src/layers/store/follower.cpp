#include "store/follower.hpp"

#include "base/at_exit.hpp"
#include "base/digest.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

namespace longarm::store {
namespace {

Label first_label(const Layout& layout) {
  std::array<char, 256> host_name{};
  check(gethostname(host_name.data(), host_name.size() - 1), "find this host's name");
  return {.immutable = layout.immutable != 0,
          .host = quick_hash(std::string_view(host_name.data())),
          .weight = std::max(layout.capacity, layout.disk),
          .copies = static_cast<unsigned>(layout.copies)};
}

Members without(Members members, const Members& others) {
  std::erase_if(members, [&](const Member& member) {
    return std::ranges::count(others, member.server_id, &Member::server_id) > 0;
  });
  return members;
}

}  // namespace

Follower::Follower(const Server& server, std::shared_ptr<Shard> shard)
    : shard_(std::move(shard)),
      entry_(server.registry_entry()),
      own_id_(server.id()),
      service_name_("@" + server.options().name),
      label_(first_label(shard_->layout)) {
  publish_label();
  entry_.flush();  // To a client, a server that is listed without the label has no such store.
  ticker_.emplace("longarm-store", 0ms, [this] { return follow_registry(); });
}

Follower::~Follower() {
  stop_following();
  end_handover();
  if (service_) service_->client().close();
}

void Follower::stop_following() {
  stopping_ = true;
  ticker_.reset();
}

void Follower::leave(TimePoint limit) try {
  const AtExit end([&] { end_handover(); });
  stop_following();
  if (!has_keys()) return;
  // In a rolling restart, the server before this one has only just come back.
  if (moved_.valid() && !label_.immutable) moved_.wait_until(Clock::now() + (limit - Clock::now()) / 2);
  const auto is_late = [soon = Clock::now() + 1s] { return Clock::now() >= soon; };
  if (service_ && Clock::now() >= no_listing_before_) take_list(is_late, limit);
  if (!label_.immutable) return adopt(std::nullopt, limit);
  label_.leaving = true;
  publish_label();
  rebalance(without(members_of(servers_, shard_->names.label), {{.server_id = own_id_, .label{}}}), limit);
} catch (const std::exception& error) {
  log(LogLevel::warning, "store {} has not handed over its keys: {}", quote(shard_->names.store), error.what());
}

// A hosted registry takes only the server's present token, so a new token takes a new client.
void Follower::keep_client_current() {
  ClientOptions options = entry_.client_options();
  if (service_ && service_->client().options().token == options.token) return;
  // With several hosts, a new client could see an older label than the last one did, until that write has ended.
  if (service_ && options.registry.find(',') != std::string::npos) no_listing_before_ = Clock::now() + 10s;
  change_ = {};
  listing_ = {};
  options.shared = true;
  service_.emplace(Client(options), service_name_, !label_.immutable);
}

// Only this thread changes the list of `ownership`, so it may read that with no lock.
Duration Follower::follow_registry() try {
  Ownership& ownership = shard_->ownership;
  const RegistryLease lease = entry_.lease();
  if (lease.ended) return Duration::max();
  if (lease.term == 0) return 10ms;
  std::unique_lock lock(shard_->mutex);
  if (!label_.immutable && ownership.note_term(lease.term)) pause_ = shortest_pause;
  ownership.expire_tickets(LeaseClock::now());
  lock.unlock();
  publish_label();
  keep_client_current();
  if (lease.left <= 0ms || Clock::now() < no_listing_before_) return 100ms;
  const auto is_settled = [&] { return label_.immutable || ownership.is_settled(); };
  if (is_settled() && !change_.wait_for(100ms)) return 0ms;
  if (!take_list([this] { return stopping_.load(); }, never)) return Service::usual_age;
  if (!is_settled()) return std::exchange(pause_, std::min(pause_ * 2, 100ms));
  change_ = service_->async_wait_for_change(servers_, {Duration::max()});
  return 0ms;
} catch (const std::exception& error) {
  log(LogLevel::debug, "store {} cannot follow its servers: {}", quote(shard_->names.store), error.what());
  return Service::usual_age;
}

bool Follower::take_list(const std::function<bool()>& gives_up, TimePoint limit) {
  change_ = {};
  for (listing_ = service_.value().async_servers(0ms); !listing_.wait_for(100ms);) {
    if (gives_up()) return false;
  }
  Result<std::vector<ServiceInfo>> listed = listing_.result();
  if (!listed) {
    log(LogLevel::debug, "store {} cannot list its servers: {}", quote(shard_->names.store), listed.error().what());
    return false;
  }
  servers_ = std::move(listed).value();
  if (!label_.immutable) adopt(members_of(servers_, shard_->names.label), limit);
  if (label_.immutable && limit == never) rebalance(members_of(servers_, shard_->names.label));
  return true;
}

void Follower::publish_label() {
  label_.term = shard_->ownership.term();
  label_.adopted = shard_->ownership.adopted();
  entry_.set_label(shard_->names.label, label_.encode());
}

void Follower::adopt(std::optional<Members> members, TimePoint limit) {
  Ownership& ownership = shard_->ownership;
  const Members others = without(ownership.members(), {{.server_id = own_id_, .label{}}});
  const Members takers = members ? without(*members, ownership.members()) : others;
  std::shared_ptr<Handover> handover;
  if (!takers.empty() && ownership.is_settled() && has_keys()) {
    end_handover();
    handover = std::make_shared<Handover>(*shard_, own_id_, servers_, members.value_or(others), Members());
    handover->take_tickets(takers);
  }

  std::unique_lock lock(shard_->mutex);
  if (!members) ownership.begin_leaving();
  if (members && !ownership.begin_adopting(std::move(*members))) return;
  const RegistryLease lease = entry_.lease();
  const Epoch epoch = ownership.epoch();
  lock.unlock();
  if (ownership.is_changing()) {
    shard_->sweep([&](Slot slot, const Stored& value) {
      if (value.hidden_in != no_epoch || ownership.keeps(value.hash)) return;
      const bool goes_on =
          handover && ownership.may_hand_over(value.hash, lease) && handover->has_ticket_for(value.hash);
      goes_on ? shard_->table.hide(slot, epoch) : shard_->table.erase(slot);
    });
  }
  label_.leaving = !members;
  lock.lock();
  if (members) ownership.end_adopting();
  lock.unlock();
  publish_label();
  if (handover) run(std::move(handover), epoch, limit);
}

void Follower::rebalance(Members members, TimePoint limit) {
  std::erase_if(members, [](const Member& member) { return member.label.leaving || !member.label.immutable; });
  if (!label_.leaving && std::ranges::equal(members, members_, {}, &Member::server_id, &Member::server_id)) return;
  end_handover();
  Members before = std::exchange(members_, members);
  // A server that leaves makes sure that each of the others has its copy.
  if (!std::exchange(was_complete_, true) || label_.leaving) before.clear();
  if (!has_keys() || without(members, {{.server_id = own_id_, .label{}}}).empty()) return;
  run(std::make_shared<Handover>(*shard_, own_id_, servers_, std::move(members), std::move(before)), no_epoch, limit);
}

void Follower::run(std::shared_ptr<Handover> handover, Epoch epoch, TimePoint limit) {
  if (limit != never) return void(handover->run(epoch, limit));
  handover_ = handover;
  const auto moving = std::make_shared<std::packaged_task<bool()>>([shard = shard_, handover, epoch] {
    const bool is_complete = handover->run(epoch, never);
    handover->cancel();
    if (epoch == no_epoch) return is_complete;
    shard->sweep([&](Slot slot, const Stored& value) {
      if (value.hidden_in == epoch) shard->table.erase(slot);
    });
    return is_complete;
  });
  std::future<bool> moved = moving->get_future();
  mover_.run([moving] { (*moving)(); });
  moved_ = std::move(moved);
}

void Follower::end_handover() {
  if (handover_) handover_->cancel();
  if (moved_.valid()) was_complete_ = moved_.get();
  handover_.reset();
}

}  // namespace longarm::store
