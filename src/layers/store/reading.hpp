#pragma once
// Gets. docs/internals/store-consistency.md says why their checks are enough.

#include "store/job.hpp"

namespace longarm::store {

class Reading final : public Job {
 public:
  enum class Goal { size, buffer, string };

  Reading(Core& its_core, Goal goal, std::size_t count);
  /// A read that raced a put may have brought another key's bytes, so this clears all but the values.
  ~Reading();
  /// Before `run`. Throws if the key is no key.
  void add_key(std::string_view key, Bytes into = {});

  [[nodiscard]] std::vector<Store::Size> sizes() const;
  std::vector<std::optional<std::string>> take_strings();

 private:
  enum class Next : std::uint8_t { recall, buckets, value, value_and_entry, entry };

  struct Get {
    std::size_t key_start = 0;  // In `keys_`.
    std::size_t key_size = 0;
    Bytes into;
    Fingerprint fingerprint{};
    Located found{};
    Next next = Next::buckets;
    unsigned tries = 0;
    unsigned misses = 0;  // Servers that lack the key.
    Store::Size result{};
    std::size_t touched = 0;  // How much of `into` has been read into.
  };

  struct RoundTrip {
    std::vector<Item> items;
    std::vector<Entry> entries;
    Operation<void> read;  // Last, so that it ends before the rest goes.
  };

  [[nodiscard]] std::shared_ptr<ServerLink> choose_server(Item item) override {
    return core.membership.server_to_read(key_of(gets_[item]), gets_[item].misses);
  }
  [[nodiscard]] std::string_view key_of(const Get& get) const { return {keys_.data() + get.key_start, get.key_size}; }
  Operation<void> send(ServerLink& server, OpenStore& store, std::span<const Item> items) override;
  /// These three leave the items that miss undone.
  Operation<void> read_memory(OpenStore& store, std::span<const Item> items);
  Operation<void> read_disk(OpenStore& store, std::span<const Item> items);
  Operation<void> read_from_disk(OpenStore& store, Item item);
  /// Has the server look the key up. Returns true if the get needs another trip.
  Operation<bool> ask_server(OpenStore& store, Item item);
  void assign(Item item, const OpenStore& store);
  /// Takes items from the end of the stack.
  RoundTrip start_trip(const OpenStore& store, std::vector<Item>& stack);
  /// Items that need another trip go back there.
  void receive(OpenStore& store, const RoundTrip& trip, std::vector<Item>& stack);

  void recall(Get& get, const OpenStore& store);

  // These return true if the get needs another trip.
  bool search(Get& get, OpenStore& store, std::span<const Entry> buckets);
  bool follow(Get& get, OpenStore& store, const Located& current);
  bool follow_change(Get& get, OpenStore& store, const Entry& now);
  bool start_again(Get& get);
  bool hit(Get& get, OpenStore& store);

  static bool value_is_right(const Get& get);
  /// Readies the get for the value of `found`. Returns false if that doesn't fit.
  bool aim(Get& get, const Located& found);

  const Goal goal_;
  std::string keys_;
  std::vector<Get> gets_;
  std::vector<std::string> strings_;  // Beside `gets_`, if that is the goal.
  std::vector<Extent> extents_;
};

/// A whole get with no operation, if the key's server is on this host and nothing is in the way.
std::optional<Store::Size> try_local_get(Core& core, std::string_view key, Bytes into);

}  // namespace longarm::store
