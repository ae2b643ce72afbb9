#include "store/ownership.hpp"

#include <fmt/format.h>

#include <algorithm>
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
  return fmt::format("{} {:x} {:x} {:x}", immutable ? "immutable" : "mutable", host, term, adopted);
}

std::optional<Label> Label::decode(std::string_view text) {
  Label label;
  std::string kind;
  if (!(std::istringstream(std::string(text)) >> kind >> std::hex >> label.host >> label.term >> label.adopted))
    return std::nullopt;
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
    if (member.label.immutable == all_immutable) members.push_back(member);
  }
  return members;
}

bool Ownership::note_term(std::uint64_t term) {
  if (term <= term_) return false;
  term_ = term;
  if (old_) old_.emplace();
  settled_ = false;
  known_.clear();
  return true;
}

bool Ownership::begin_adopting(Members members) {
  const auto self = std::ranges::find(members, server_id_, &Member::server_id);
  if (self == members.end() || self->label.term != term_) return false;
  digest_ = digest_of(members);
  if (is_changing()) ++epoch_;
  new_ = std::move(members);
  return true;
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
  const auto best = std::ranges::max_element(members, {}, [&](const Member& member) { return member.rank(key); });
  return best != members.end() && best->server_id == server_id_;
}

}  // namespace longarm::store
