#include "store/calls.hpp"

#include <cstring>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace longarm::store {

void check_store_name(std::string_view name) {
  check_name("store", name);
  if (name.size() > max_store_name_size || name.ends_with('/')) {
    fail(Errc::invalid_argument, "a store's name is at most {} bytes, and doesn't end with a slash, unlike {}",
         max_store_name_size, quote(name));
  }
}

void check_key(std::string_view key) {
  if (key.empty()) fail(Errc::invalid_argument, "a key can't be empty");
  if (key.size() > max_key_size) {
    fail(Errc::too_large, "a key is {} bytes, but the limit is {}; use a hash of it", key.size(), max_key_size);
  }
}

Names::Names(std::string_view name)
    : store(name),
      region(store + std::string(region_suffix)),
      put("store.put:" + store),
      erase("store.erase:" + store),
      get("store.get:" + store),
      hits("store.hits:" + store),
      load("store.load:" + store),
      find("store.find:" + store),
      ticket("store.ticket:" + store),
      label("store:" + printable(store)) {
  check_store_name(name);
}

std::string CallArgs::encode(std::string_view key, Epoch epoch, const Hits& hits, Duration time, Ticket ticket) {
  std::string args;
  args.reserve(max_args_size - (Hits::most_slots - hits.slot_count) * sizeof(Slot));
  wire::append_text(args, key);
  wire::append(args, epoch, static_cast<std::uint64_t>(time.count()), ticket, hits.count, hits.misses);
  args += ConstBytes(std::span(hits.slots).first(hits.slot_count)).text();
  return args;
}

CallArgs CallArgs::decode(ConstBytes args) {
  constexpr Duration century = std::chrono::years(100);
  CallArgs request;
  wire::Reader in(args);
  request.key = in.get_sized().text();
  if (request.key.size() > max_key_size) fail(Errc::protocol, "these aren't a store's arguments");
  std::uint64_t milliseconds = 0;
  in.get_into(request.epoch, milliseconds, request.ticket, request.hits.count, request.hits.misses);
  request.time = Duration(std::min<std::uint64_t>(milliseconds, century.count()));
  while (!in.empty() && request.hits.slot_count < Hits::most_slots)
    request.hits.slots[request.hits.slot_count++] = in.get<Slot>();
  return request;
}

Answer Answer::decode(std::string_view result) {
  Answer answer;
  if (result.size() < sizeof answer) fail(Errc::protocol, "a store's answer is too short");
  std::memcpy(&answer, result.data(), sizeof answer);
  return answer;
}

}  // namespace longarm::store
