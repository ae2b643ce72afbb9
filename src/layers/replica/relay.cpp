#include "replica/relay.hpp"

#include <charconv>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

namespace longarm::replica {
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

Relay::Relay(ServerOptions options, const std::vector<CopyPart>& parts)
    : server_(std::move(options)), signs_of_life_("longarm-relay", sign_of_life, [this] {
        answer_held(std::unique_lock(mutex_));
        return sign_of_life;
      }) {
  for (const CopyPart& part : parts) server_.publish(std::to_string(part.index), part.memory);
  server_.handle(offer_method, [this](Call call) { answer_or_hold(std::move(call)); });
  server_.start();
}

void Relay::offer(std::uint64_t copied) {
  std::unique_lock lock(mutex_);
  if (std::exchange(offered_, copied) != copied) answer_held(std::move(lock));
}

void Relay::linger(const Client& client) const {
  const TimePoint deadline = Clock::now() + 3s;
  while (Clock::now() < deadline && !server_.status().clients.empty()) client.async_sleep(5ms).wait();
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

void Relay::answer_held(std::unique_lock<std::mutex> lock) {
  std::vector<Call> calls = std::exchange(held_, {});
  const std::string answer = std::to_string(offered_);
  lock.unlock();
  for (Call& call : calls) call.reply(answer);
}

RelayLink::RelayLink(const Client& client, const ServiceInfo& relay, Duration patience,
                     const std::vector<CopyPart>& parts)
    : client_(client),
      server_id_(relay.server_id),
      parts_(parts),
      connecting_(client.async_connect(relay, {.timeout = patience})) {
  asking_ = client.async_connect(relay, {.timeout = patience}).then([this, patience](const Connection& news) {
    return news_.emplace(news).async_call(offer_method, {}, {.timeout = patience});
  });
}

bool RelayLink::establish() try {
  if (!connecting_) return !failed_;
  Contents contents{.service{}, .name{}, .regions{}, .origin{std::exchange(connecting_, std::nullopt)->wait()}};
  offered_ = parse_count(std::exchange(asking_, std::nullopt)->wait().result);
  for (const CopyPart& part : parts_) {
    contents.regions.push_back({.name = std::to_string(part.index), .size = part.source.size, .digest{}});
  }
  reader_ = std::make_shared<ReplicaReader>(std::move(contents));
  return true;
} catch (const Error& error) {
  log(LogLevel::debug, "cannot reach another copier: {}", error.what());
  failed_ = true;
  return false;
}

void RelayLink::learn_offer() try {
  if (asking_ && asking_->done()) {
    offered_ = std::max(offered_, parse_count(std::exchange(asking_, std::nullopt)->wait().result));
  }
  if (!asking_ && !failed_ && offered_ < parts_.back().start + parts_.back().source.size) {
    asking_ = news_->async_call(offer_method, std::to_string(offered_), {.timeout = relay_patience});
  }
} catch (const Error& error) {
  note_failure(error);
}

void RelayLink::note_failure(const Error& error) {
  if (std::exchange(failed_, true)) return;
  log(LogLevel::info, "copying on without the copier at {}: {}", news_->info().peer, error.what());
}

}  // namespace longarm::replica
