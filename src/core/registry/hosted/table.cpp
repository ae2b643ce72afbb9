#include "registry/hosted/table.hpp"

#include "base/text.hpp"
#include "base/units.hpp"
#include "registry/entry.hpp"

namespace longarm::registry::hosted {

void Table::check_room(std::string_view token, const Record& record, const Record* replaced) const {
  const auto found = use_.find(token);
  if (found == use_.end()) return;
  const Use& use = found->second;
  const std::size_t freed = replaced != nullptr ? replaced->text.size() : 0;
  if ((replaced != nullptr || use.entries < entries_per_token) &&
      use.bytes - freed + record.text.size() <= bytes_per_token)
    return;
  fail(Errc::too_large, "{} has {} entries of {} in all, and the limits are {} and {}; share its servers among tokens",
       token.empty() ? "the host's own token" : "token " + quote(token), use.entries, format_size(use.bytes),
       entries_per_token, format_size(bytes_per_token));
}

Table::Written Table::write(std::string_view token, Record record, LeaseTime now) {
  auto found = by_key_.find(record.key);
  const Record* const old = found != by_key_.end() ? &found->second->record : nullptr;
  if (old != nullptr) {
    if (found->second->token != token && old->state != Record::State::expired && !token.empty())
      fail(Errc::access_denied, "entry {} was made with another token", quote(record.key));
    const bool is_renewal = record.revision == old->revision && old->state != Record::State::expired;
    if (is_renewal && found->second->token == token) prolong(found->second, now);
    if ((is_renewal && found->second->token == token) || record.revision < old->revision) return {old->joined, false};
  }
  if (record.state == Record::State::expired) fail(Errc::protocol, "only a host lets an entry expire");
  const std::optional<Entry> entry = decode_entry(record.key, record.text);
  if (!entry) fail(Errc::protocol, "the entry is malformed; the host's log says how");
  if (record.state == Record::State::withdrawn) record.text.clear();
  const bool is_own = old != nullptr && found->second->token == token;
  check_room(token, record, is_own ? old : nullptr);

  if (record.joined == 0 && old != nullptr) record.joined = old->joined;
  if (record.joined == 0) {
    const WallTime time = std::chrono::floor<std::chrono::microseconds>(std::chrono::system_clock::now());
    record.joined = last_joined_ = std::max(wire::to_wire(time), last_joined_ + 1);
  }
  if (old != nullptr && !is_own) erase(found->second);
  if (!is_own) {
    slots_.push_back({{.key = record.key, .state = Record::State::expired}, std::string(token)});
    found = by_key_.emplace(record.key, std::prev(slots_.end())).first;
    ++use_[std::string(token)].entries;
  }
  replace(*found->second, std::move(record));
  prolong(found->second, now);
  return {found->second->record.joined, true};
}

void Table::replace(Slot& slot, Record record) {
  use_.at(slot.token).bytes += record.text.size() - slot.record.text.size();
  if (slot.record.state == Record::State::live) --live_;
  if (record.state == Record::State::live) ++live_;
  slot.record = std::move(record);
  by_change_.erase(slot.change);
  by_change_.emplace(slot.change = ++changes_, &slot);
}

void Table::prolong(Slots::iterator slot, LeaseTime now) {
  slot->until = now + lease_time;
  slots_.splice(slots_.end(), slots_, slot);
}

void Table::erase(Slots::iterator slot) {
  Use& use = use_.at(slot->token);
  use.bytes -= slot->record.text.size();
  if (--use.entries == 0) use_.erase(slot->token);
  if (slot->record.state == Record::State::live) --live_;
  by_change_.erase(slot->change);
  by_key_.erase(slot->record.key);
  slots_.erase(slot);
}

std::vector<std::string> Table::expire(LeaseTime now) {
  std::vector<std::string> keys;
  while (!slots_.empty() && slots_.front().until <= now) {
    Slot& slot = slots_.front();
    if (slot.record.state == Record::State::expired) {
      forgotten_ = slot.change;
      erase(slots_.begin());
    } else {
      replace(slot,
              {keys.emplace_back(slot.record.key), slot.record.revision, slot.record.joined, Record::State::expired});
      prolong(slots_.begin(), now);
    }
  }
  return keys;
}

Summary Table::read(const Question& question, LeaseTime now, std::string& records) const {
  const bool whole = question.since.host_id != host_id_ || question.since.change < forgotten_;
  if (whole) {
    for (auto at = by_key_.lower_bound(question.prefix); at != by_key_.end() && at->first.starts_with(question.prefix);
         ++at) {
      if (at->second->record.state != Record::State::expired) at->second->record.append_to(records);
    }
  } else {
    for (auto at = by_change_.upper_bound(question.since.change); at != by_change_.end(); ++at) {
      if (at->second->record.key.starts_with(question.prefix)) at->second->record.append_to(records);
    }
  }
  return {{host_id_, changes_}, std::chrono::floor<Duration>(now - started_), whole};
}

}  // namespace longarm::registry::hosted
