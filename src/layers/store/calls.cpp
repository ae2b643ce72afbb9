#include "store/calls.hpp"

#include <cstring>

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
      hits("store.hits:" + store),
      label("store:" + printable(store)) {
  check_store_name(name);
}

std::string CallArgs::encode(std::string_view key, Epoch epoch, const Hits& hits) {
  std::string args;
  args.reserve(1 + key.size() + sizeof epoch + sizeof hits.count + hits.slot_count * sizeof(Slot));
  args += static_cast<char>(key.size());
  args += key;
  args += ConstBytes(&epoch, sizeof epoch).text();
  args += ConstBytes(&hits.count, sizeof hits.count).text();
  args += ConstBytes(std::span(hits.slots).first(hits.slot_count)).text();
  return args;
}

CallArgs CallArgs::decode(ConstBytes args) {
  CallArgs request;
  const std::size_t key_size = args.empty() ? 0 : static_cast<std::size_t>(args[0]);
  const std::size_t slots_at = 1 + key_size + sizeof request.epoch + sizeof request.hits.count;
  if (key_size > max_key_size || args.size() < slots_at) fail(Errc::protocol, "these aren't a store's arguments");
  request.key = args.text().substr(1, key_size);
  std::memcpy(&request.epoch, args.data() + 1 + key_size, sizeof request.epoch);
  std::memcpy(&request.hits.count, args.data() + 1 + key_size + sizeof request.epoch, sizeof request.hits.count);
  request.hits.slot_count =
      static_cast<std::uint32_t>(std::min((args.size() - slots_at) / sizeof(Slot), Hits::most_slots));
  std::memcpy(request.hits.slots.data(), args.data() + slots_at, request.hits.slot_count * sizeof(Slot));
  return request;
}

Answer Answer::decode(std::string_view result) {
  Answer answer;
  if (result.size() < sizeof answer) fail(Errc::protocol, "a store's answer is too short");
  std::memcpy(&answer, result.data(), sizeof answer);
  return answer;
}

}  // namespace longarm::store
