#pragma once

#include "store/job.hpp"

namespace longarm::store {

/// Puts, or an erase: one call for each key.
class Writing final : public Job {
 public:
  // These throw if a key or a value is past its limit.
  Writing(Core& its_core, std::vector<KeyValue> puts);
  Writing(Core& its_core, std::string_view key_to_erase);

  /// An immutable store may have a key on any server. After `run`, this erases it from all that answer.
  Operation<void> erase_everywhere();
  [[nodiscard]] bool erased() const { return erased_; }

 private:
  [[nodiscard]] std::string_view key_of(Item item) const override { return items_[item].key; }
  Operation<void> send(ServerLink& server, OpenStore& store, std::span<const Item> items) override;
  Operation<void> call(ServerLink& server, OpenStore& store, Item item);
  void check_fit(const OpenStore& store, std::span<const Item> items) const;

  const std::vector<KeyValue> items_;
  const bool erases_;
  bool erased_ = false;
};

}  // namespace longarm::store
