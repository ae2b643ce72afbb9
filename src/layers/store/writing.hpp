#pragma once

#include "store/job.hpp"

namespace longarm::store {

/// Puts, or an erase: one call for each copy of each key.
class Writing final : public Job {
 public:
  // These throw if a key or a value is past its limit.
  Writing(Core& its_core, std::vector<KeyValue> puts, const PutOptions& options);
  Writing(Core& its_core, std::string_view key_to_erase);

  /// An immutable store may have a key on any server. After `run`, this erases it from all that answer.
  Operation<void> erase_everywhere();
  [[nodiscard]] bool erased() const { return erased_; }

 private:
  [[nodiscard]] const KeyValue& put_of(Item item) const { return items_[item / copies_]; }
  [[nodiscard]] std::shared_ptr<ServerLink> choose_server(Item item) override;
  Operation<void> send(ServerLink& server, OpenStore& store, std::span<const Item> items) override;
  Operation<void> call(ServerLink& server, OpenStore& store, Item item);
  void check_fit(const OpenStore& store, std::span<const Item> items) const;

  const std::vector<KeyValue> items_;
  const std::size_t copies_ = 1;
  const Duration ttl_{};
  std::vector<std::uint64_t> chosen_;  // With several copies, each item's server, or 0.
  const bool erases_;
  bool erased_ = false;
};

}  // namespace longarm::store
