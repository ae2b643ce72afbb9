#include "replica/relay.hpp"

#include <charconv>

#include "base/error.hpp"
#include "base/helper_threads.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

namespace longarm::detail {
namespace {

constexpr std::string_view offer_method = "offer";
/// A relay with nothing new still answers this often, so only the direct follower of a dead one gives up on it.
constexpr Duration sign_of_life{200};

std::uint64_t parse_count(std::string_view text) {
  std::uint64_t count = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), count);
  if (parsed.ec != std::errc()) fail(Errc::protocol, "{} is not a count of bytes", quote(text.substr(0, 40)));
  return count;
}

}  // namespace

Relay::Relay(ServerOptions options, const std::vector<CopyPart>& parts) : server_(std::move(options)) {
  for (const CopyPart& part : parts) server_.publish(std::to_string(part.index), part.memory);
  server_.handle(offer_method, [this](Call call) { answer_or_hold(std::move(call)); });
  server_.start();
  ticker_ = start_thread("longarm-relay", [this] { show_signs_of_life(); });
}

Relay::~Relay() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  woken_.notify_one();
  ticker_.join();
}

void Relay::offer(std::uint64_t copied) {
  std::unique_lock lock(mutex_);
  if (std::exchange(offered_, copied) != copied) answer_held(lock);
}

void Relay::linger() const {
  const TimePoint deadline = Clock::now() + 3s;
  while (Clock::now() < deadline && !server_.status().clients.empty()) std::this_thread::sleep_for(5ms);
}

void Relay::answer_or_hold(Call call) {
  const bool at_once = call.args().empty();
  const std::uint64_t known = at_once ? 0 : parse_count(call.args().text());
  std::unique_lock lock(mutex_);
  if (!at_once && offered_ <= known) return held_.push_back(std::move(call));
  const std::string answer = std::to_string(offered_);
  lock.unlock();
  call.reply(answer);
}

void Relay::answer_held(std::unique_lock<std::mutex>& lock) {
  std::vector<Call> calls = std::exchange(held_, {});
  const std::string answer = std::to_string(offered_);
  lock.unlock();
  for (Call& call : calls) call.reply(answer);
  lock.lock();
}

void Relay::show_signs_of_life() {
  std::unique_lock lock(mutex_);
  while (!woken_.wait_for(lock, sign_of_life, [&] { return stopping_; })) answer_held(lock);
}

RelayLink::RelayLink(const Client& client, const ServiceInfo& relay, Duration patience)
    : client_(client),
      server_id_(relay.server_id),
      connection_(client.connect(relay, {.timeout = patience})),
      news_(client.connect(relay, {.timeout = patience})),
      offered_(parse_count(news_.call(offer_method, {}, {.timeout = patience}).result)) {}

std::size_t RelayLink::read(const CopyPart& part, std::uint64_t offset, Bytes into, const Watcher& watcher) {
  const std::uint64_t first = part.start + offset;
  std::size_t started = 0;
  std::size_t arrived = 0;
  bool ending = false;

  const auto step = [&] {
    if (!region_ || region_index_ != part.index) {
      region_ = connection_.open(std::to_string(part.index), {.timeout = relay_patience});
      region_index_ = part.index;
    }
    bool moved = learn_offer(first + into.size());
    for (; pipeline_.has_ended_piece(); moved = true) arrived += pipeline_.take();
    for (; !ending && !pipeline_.full() && started < into.size() && first + started < offered_; moved = true) {
      const auto size = std::min<std::size_t>({piece_size, into.size() - started, offered_ - first - started});
      pipeline_.add(started, size,
                    region_->async_read(offset + started, into.subspan(started, size), {.timeout = relay_patience}));
      started += size;
    }
    return moved;
  };

  // However this ends, nothing may go on writing to `into`.
  const std::unique_ptr<Pipeline, void (*)(Pipeline*)> guard(&pipeline_, [](Pipeline* left) { left->abandon(); });
  while (true) {
    bool moved = false;
    try {
      moved = step();
    } catch (const Error& error) {
      log(LogLevel::info, "copying on without the copier at {}: {}", connection_.info().peer, error.what());
      failed_ = true;
      return arrived;
    }
    if (!watcher(arrived)) ending = true;
    if (arrived == into.size() || (ending && pipeline_.empty())) return arrived;
    if (!moved) client_.wait(reader_nap);
  }
}

bool RelayLink::learn_offer(std::uint64_t needed) {
  const bool answered = asking_ && asking_->done();
  if (answered) offered_ = std::max(offered_, parse_count(std::exchange(asking_, std::nullopt)->wait().result));
  if (!asking_ && offered_ < needed) {
    asking_ = news_.async_call(offer_method, std::to_string(offered_), {.timeout = relay_patience});
  }
  return answered;
}

}  // namespace longarm::detail
