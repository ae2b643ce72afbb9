#include "weights/version_hold.hpp"

#include <longarm/client.hpp>
#include <longarm/coroutine.hpp>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/random.hpp"

namespace longarm::weights {
namespace {

constexpr std::size_t most_holders = 65'536;

std::string hold_method(std::string_view name, std::size_t rank) {
  return fmt::format("weights.hold.{}:{}", rank, name);
}

}  // namespace

void VersionHold::serve(Server& server, const std::string& name, Rank rank, const std::shared_ptr<VersionHold>& hold) {
  const auto handler = [hold](Call call) {
    HoldRequest request;
    if (call.args().size() != sizeof request) return call.fail("its args are three numbers");
    std::memcpy(&request, call.args().data(), sizeof request);
    const std::uint64_t version = hold->answer(request, Clock::now());
    call.reply({&version, sizeof version});
  };
  server.handle(hold_method(name, rank.index), handler,
                {.region = name + '/' + rank_file_name(rank), .access = Access::read});
}

void VersionHold::drop_expired(TimePoint now) {
  std::erase_if(holders_, [&](const auto& holder) { return holder.second <= now; });
  if (!holders_.empty()) return;
  held_ = 0;
  is_closed_ = false;
}

std::uint64_t VersionHold::answer(const HoldRequest& request, TimePoint now) {
  const std::lock_guard lock(mutex_);
  if (request.version == 0) holders_.erase(request.holder);
  if (request.version != held_ || holders_.empty()) drop_expired(now);
  if (request.version == 0 || holders_.size() >= most_holders) return 0;
  if (request.version != held_ && (held_ == 0 || !decides_)) {
    if (request.version <= retired_) return 0;
    holders_.clear();
    held_ = request.version;
  } else if (request.version != held_) {
    is_closed_ = is_closed_ || held_ < request.least || held_ > request.version;
    if (is_closed_) return 0;
  }
  holders_[request.holder] = now + lease;
  return held_;
}

bool VersionHold::retire(std::uint64_t version, TimePoint now) {
  const std::lock_guard lock(mutex_);
  retired_ = std::max(retired_, version);
  drop_expired(now);
  return held_ == version;
}

HeldVersion::HeldVersion(std::string name, std::vector<Connection> servers)
    : name_(std::move(name)), servers_(std::move(servers)), holder_(random_id()) {}

HeldVersion::~HeldVersion() {
  try {
    renewing_ = {};
    std::vector<Operation<std::uint64_t>> releases;
    releases.reserve(servers_.size());
    for (std::size_t rank = 0; rank < servers_.size(); ++rank) releases.push_back(ask(rank, {holder_}));
    wait_all(releases);
  } catch (const std::exception& error) {
    log(LogLevel::debug, "leaving a held version to expire: {}", error.what());
  }
}

Operation<std::uint64_t> HeldVersion::ask(std::size_t rank, HoldRequest request) {
  const std::string method = hold_method(name_, rank);
  const CallOptions options{.timeout = VersionHold::lease / 2};
  Result<Reply> reply =
      co_await servers_[rank].async_call(method, ConstBytes(&request, sizeof request), options).as_result();
  std::uint64_t version = 0;
  // A copy of a publisher's files has no such method.
  if (reply) reply.value().result.copy(reinterpret_cast<char*>(&version), sizeof version);
  co_return version;
}

Operation<std::uint64_t> HeldVersion::acquire(std::uint64_t newest, std::uint64_t least) {
  const HoldRequest first{holder_, newest, least};
  const std::uint64_t version = co_await ask(0, first);
  if (version < least || version > newest || version == 0) co_return 0;
  std::vector<Operation<std::uint64_t>> others;
  for (std::size_t rank = 1; rank < servers_.size(); ++rank) others.push_back(ask(rank, {holder_, version, version}));
  co_await when_all(others);
  if (!std::ranges::all_of(others, [&](auto& other) { return other.wait() == version; })) co_return 0;
  if (renewing_.done()) renewing_ = keep_renewing(version);
  co_return version;
}

Operation<void> HeldVersion::keep_renewing(std::uint64_t version) {
  do {
    co_await client().async_sleep(VersionHold::lease / 5);
    co_await acquire(version, version);
  } while (true);
}

}  // namespace longarm::weights
