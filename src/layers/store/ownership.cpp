#include "store/ownership.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <sstream>

#include "base/digest.hpp"

namespace longarm::store {
namespace {

/// The same for two lists that have the same members in the same terms. Never 0.
std::uint64_t digest_of(const Members& members) {
  std::uint64_t sum = 0;
  for (const Member& member : members)
    sum += quick_hash({&member.server_id, sizeof member.server_id}, member.label.term);
  return sum | 1U;
}

}  // namespace

KeyHash hash_key(std::string_view key) { return quick_hash(key); }

std::string Label::encode() const {
  return fmt::format("{} {:x} {:x} {:x} {:x} {:x} {:d}", immutable ? "immutable" : "mutable", host, term, adopted,
                     weight, copies, leaving);
}

std::optional<Label> Label::decode(std::string_view text) {
  Label label;
  std::string kind;
  std::istringstream in{std::string(text)};
  in >> kind >> std::hex >> label.host >> label.term >> label.adopted >> label.weight >> label.copies >> label.leaving;
  if (!in || label.copies == 0 || label.copies > max_copies) return std::nullopt;
  label.immutable = kind == "immutable";
  return label;
}

Members members_of(const std::vector<ServiceInfo>& servers, const std::string& label) {
  std::map<std::uint64_t, Member> by_identity;
  for (const ServiceInfo& server : servers) {
    const auto text = server.labels.find(label);
    const std::optional<Label> decoded = text == server.labels.end() ? std::nullopt : Label::decode(text->second);
    if (!decoded) continue;
    std::uint64_t identity = 0;
    for (const std::string& address : server.addresses) identity += quick_hash(address, decoded->host);
    by_identity[identity] = {server.server_id, identity, *decoded};
  }
  const bool all_immutable =
      std::ranges::all_of(by_identity, [](const auto& each) { return each.second.label.immutable; });
  Members members;
  for (const auto& [identity, member] : by_identity) {
    if (member.label.immutable == all_immutable && (all_immutable || !member.label.leaving)) members.push_back(member);
  }
  return members;
}

const Member* owner_of(KeyHash key, const Members& members) {
  if (members.size() == 1) return members.data();
  std::pair<double, const Member*> best{-1, nullptr};
  for (const Member& member : members) {
    if (const double rank = member.rank(key); rank > best.first) best = {rank, &member};
  }
  return best.second;
}

std::vector<std::size_t> order_for(KeyHash key, const Members& members, std::size_t copies) {
  std::vector<double> ranks(members.size());
  std::ranges::transform(members, ranks.begin(), [&](const Member& member) { return member.rank(key); });
  std::vector<std::size_t> order(members.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](std::size_t index) { return ranks[index]; });
  const auto host_of = [&](std::size_t index) { return members[index].label.host; };
  for (auto next = order.begin(); next != order.end() && copies-- > 0; ++next) {
    const auto apart = std::find_if(next, order.end(), [&](std::size_t index) {
      return std::ranges::find(order.begin(), next, host_of(index), host_of) == next;
    });
    if (apart != order.end()) std::rotate(next, apart, apart + 1);
  }
  return order;
}

unsigned copies_of(const Members& members) {
  unsigned most = 1;
  for (const Member& member : members) most = std::max(most, member.label.copies);
  return most;
}

bool Ownership::note_term(std::uint64_t term) {
  if (term <= term_) return false;
  term_ = term;
  if (old_) old_.emplace();
  settled_ = false;
  known_.clear();
  tickets_.clear();
  return true;
}

bool Ownership::begin_adopting(Members members) {
  const auto self = std::ranges::find(members, server_id_, &Member::server_id);
  if (leaving_ || self == members.end() || self->label.term != term_) return false;
  // Until it is settled, a server that hasn't heard of this one yet may take over the keys of a giver that has left.
  std::erase_if(tickets_, [&](const auto& known) {
    return !settled_ && std::ranges::count(members, known.second.giver, &Member::server_id) == 0;
  });
  for (auto& [ticket, issued] : tickets_) issued.note(members);
  digest_ = digest_of(members);
  if (is_changing()) ++epoch_;
  new_ = std::move(members);
  return true;
}

void Ownership::begin_leaving() {
  leaving_ = true;
  tickets_.clear();
  std::erase_if(new_, [&](const Member& member) { return member.server_id == server_id_; });
  digest_ = 0;
  ++epoch_;
}

bool Ownership::may_hand_over(KeyHash key, const RegistryLease& lease) const {
  return read_lease(lease) > Duration::zero() && old_ && owns(key, *old_);
}

// A key that it gains is dropped too: a client that named this server alone may have put it.
bool Ownership::keeps(KeyHash key) const { return owns(key, new_) && (!old_ || owns(key, *old_)); }

void Ownership::end_adopting() {
  old_ = new_;
  adopted_ = digest_;
  if (settled_) return;
  // The first list that shows this server may have been begun before it was there, and have missed one that joined too.
  const bool is_first = known_.empty();
  known_.insert(digest_);
  const auto has_given_way = [&](const Member& member) {
    return member.server_id == server_id_ || known_.contains(member.label.adopted);
  };
  settled_ = !is_first && std::ranges::all_of(new_, has_given_way);
}

Verdict Ownership::judge(KeyHash key, Epoch epoch, const RegistryLease& lease) const {
  if (read_lease(lease) <= Duration::zero()) return Verdict::not_settled;
  if (!owns(key, new_) || (is_changing() && !keeps(key))) return Verdict::not_owner;
  return epoch == epoch_ ? Verdict::done : Verdict::other_epoch;
}

bool Ownership::owns(KeyHash key, const Members& members) const {
  const Member* owner = owner_of(key, members);
  return owner != nullptr && owner->server_id == server_id_;
}

void Ownership::Issued::note(const Members& members) {
  for (const Member& member : members) {
    if (member.server_id != giver && std::ranges::count(listed, member.server_id, &Member::server_id) == 0)
      listed.push_back(member);
  }
}

Ticket Ownership::issue_ticket(std::uint64_t giver, LeaseTime now) {
  constexpr std::size_t most_tickets = 1024;
  std::erase_if(tickets_, [&](const auto& known) { return known.second.giver == giver; });
  if (leaving_ || tickets_.size() == most_tickets) return no_ticket;
  Issued& issued = tickets_[++last_ticket_] = {giver, now};
  issued.note(new_);
  return last_ticket_;
}

void Ownership::note_write(KeyHash key) {
  constexpr std::size_t most_noted = 4'000'000;
  std::size_t noted = 0;
  for (auto& [ticket, issued] : tickets_) {
    issued.written.insert(key);
    noted += issued.written.size();
  }
  if (noted > most_noted) tickets_.clear();
}

Verdict Ownership::judge_offer(KeyHash key, Ticket ticket, const RegistryLease& lease, LeaseTime now) {
  const auto found = tickets_.find(ticket);
  if (found == tickets_.end()) return Verdict::absent;
  Issued& issued = found->second;
  issued.used = now;
  if (issued.written.contains(key)) return Verdict::absent;
  if (read_lease(lease) > Duration::zero() && !owns(key, issued.listed)) return Verdict::absent;
  return judge(key, epoch_, lease);
}

void Ownership::expire_tickets(LeaseTime now) {
  std::erase_if(tickets_, [&](const auto& known) { return now - known.second.used > 30s; });
}

}  // namespace longarm::store
