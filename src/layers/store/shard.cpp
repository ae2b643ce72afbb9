#include "store/shard.hpp"

#include "base/error.hpp"
#include "base/text.hpp"

namespace longarm::store {
namespace {

// The server evicts by what it has been told, so it hears before much of the store has been used, or much time passed.
constexpr std::uint64_t unreported_share = 32;
constexpr auto unreported_time = 100ms;
// While a report is unanswered, one hit in this many looks whether it still is.
constexpr std::uint32_t hits_between_looks = 32;

}  // namespace

Operation<std::shared_ptr<Shard>> Shard::async_open(const Connection& server, const Names& names, Duration timeout) {
  return server.async_open(names.region, {.timeout = timeout}).then([=](const RemoteRegion& opened) {
    if (opened.size() < sizeof(Header)) fail(Errc::protocol, "region {} is not a store", quote(names.region));
    const auto read = std::make_shared<Layout>();
    return opened.async_read(0, bytes_of(*read), {timeout}).then([=] {
      read->check(opened.info());
      return std::make_shared<Shard>(server, opened, *read, names.hits);
    });
  });
}

Shard::Shard(Connection its_connection, RemoteRegion its_region, const Layout& its_layout, std::string hits_method)
    : connection(std::move(its_connection)),
      region(std::move(its_region)),
      layout(its_layout),
      transport(region.transport()),
      largest_value(std::min({layout.capacity, connection.info().max_payload, std::uint64_t{max_value_size}})),
      hits_method_(std::move(hits_method)) {}

bool Shard::note_hit(const Located& found) {
  const std::lock_guard lock(mutex_);
  const auto slot = static_cast<Slot>(found.slot);
  if (hits_.count < UINT32_MAX) ++hits_.count;
  if (hits_.slot_count == Hits::most_slots) return hits_.count % hits_between_looks == 0;
  if (hits_.slot_count == 0 || hits_.slots[hits_.slot_count - 1] != slot) {
    hits_.slots[hits_.slot_count++] = slot;
    bytes_hit_ += found.entry.size();
  }
  return hits_.slot_count == Hits::most_slots || bytes_hit_ >= layout.capacity / unreported_share ||
         coarse_now() >= reported_at_ + unreported_time;
}

bool Shard::report_hits() {
  const std::lock_guard lock(mutex_);
  if (report_.started() && !report_.ended()) {
    reported_at_ = coarse_now();
    bytes_hit_ = 0;
    return true;
  }
  if (hits_.count == 0 || retired_) return false;
  // A call that timed out would reset the connection, and the gets on it.
  report_.start(connection.async_call(hits_method_, take_hits({}), {.timeout = Duration::max()}), {});
  return true;
}

std::string Shard::request_for(std::string_view key) {
  const std::lock_guard lock(mutex_);
  return take_hits(key);
}

std::string Shard::take_hits(std::string_view key) {
  std::string args = CallArgs::encode(key, hits_);
  if (hits_.count > 0) reported_at_ = coarse_now();
  hits_.count = hits_.slot_count = 0;
  bytes_hit_ = 0;
  return args;
}

void Shard::retire() {
  retired_ = true;
  connection.close();
}

}  // namespace longarm::store
