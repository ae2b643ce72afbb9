#include "registry/hosted/host.hpp"

#include "base/log.hpp"

namespace longarm::registry::hosted {
namespace {

constexpr Duration tick_interval = 250ms;

}  // namespace

Host::Answers::~Answers() {
  for (Answer& answer : *this) {
    try {
      answer.call.reply(answer.summary.encode(), *answer.records);
    } catch (const std::exception& error) {
      log(LogLevel::warning, "cannot answer a client of the registry: {}", error.what());
    }
  }
}

void Host::start() {
  const std::lock_guard lock(mutex_);
  last_tick_ = LeaseClock::now();
  table_ = Table(table_.position().host_id, last_tick_);
  ticker_.emplace("longarm-expire", tick_interval, [this] { return tick(); });
}

void Host::stop() {
  ticker_.reset();
  decltype(held_) dropped;
  const std::lock_guard lock(mutex_);
  dropped.swap(held_);
}

void Host::answer_register(Call call, const CheckName& check_name) {
  std::string result;
  try {
    const Buffer input = call.input();
    wire::Reader in(input);
    Record record = Record::decode(in);
    check_name(record.name());
    const std::string key = record.key;
    Answers answers;
    const std::lock_guard lock(mutex_);
    const LeaseTime now = LeaseClock::now();
    const Position before = table_.position();
    const Table::Written written = table_.write(call.token(), std::move(record), now);
    if (written.changed) answer_watchers(key, before, now, answers);
    result = Receipt{before.host_id, written.joined}.encode();
  } catch (const Error& refusal) {
    result = Receipt::encode(refusal);
  }
  call.reply(result);
}

void Host::answer_services(Call call) {
  Question question = Question::decode(call.args());
  std::string records;
  std::unique_lock lock(mutex_);
  const LeaseTime now = LeaseClock::now();
  const Summary summary = table_.read(question, now, records);
  if (question.hold && !summary.whole && records.empty()) {
    held_.emplace(std::move(question.prefix), Held{std::move(call), now + longest_hold});
    return;
  }
  lock.unlock();
  call.reply(summary.encode(), records);
}

// Nothing that a held call asks about has changed up to `before`, or it would have been answered.
void Host::answer_watchers(std::string_view key, Position before, LeaseTime now, Answers& answers) {
  for (std::size_t length = 0; length <= key.size() && !held_.empty(); ++length) {
    const auto [first, last] = held_.equal_range(key.substr(0, length));
    if (first == last) continue;
    const auto records = std::make_shared<std::string>();
    const Summary summary = table_.read({first->first, before}, now, *records);
    for (auto held = first; held != last; ++held) answers.push_back({std::move(held->second.call), summary, records});
    held_.erase(first, last);
  }
}

Duration Host::tick() {
  Answers answers;
  const std::lock_guard lock(mutex_);
  const LeaseTime now = LeaseClock::now();
  // A host that was frozen has missed renewals, which is not the servers' fault.
  if (now - std::exchange(last_tick_, now) > renewal_interval) no_expiry_before_ = now + fill_time;
  if (now >= no_expiry_before_) {
    const Position before = table_.position();
    for (const std::string& key : table_.expire(now)) answer_watchers(key, before, now, answers);
  }
  const auto nothing = std::make_shared<std::string>();
  const Summary unchanged = table_.read({"", table_.position()}, now, *nothing);
  for (auto held = held_.begin(); held != held_.end();) {
    if (now < held->second.until && !held->second.call.cancelled()) {
      ++held;
      continue;
    }
    answers.push_back({std::move(held->second.call), unchanged, nothing});
    held = held_.erase(held);
  }
  return tick_interval;
}

void Host::describe(ServerStatus& status) const {
  const std::lock_guard lock(mutex_);
  status.hosts_registry = true;
  status.registry_entries = table_.live();
  status.registry_watchers = held_.size();
}

}  // namespace longarm::registry::hosted
