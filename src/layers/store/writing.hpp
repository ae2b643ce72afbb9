#pragma once

#include "store/job.hpp"

namespace longarm::store {

/// Puts, or an erase: one call for each key.
class Writing final : public Job {
 public:
  // These throw if a key or a value is past its limit.
  Writing(std::shared_ptr<Core> its_core, std::vector<KeyValue> puts);
  Writing(std::shared_ptr<Core> its_core, std::string_view key_to_erase);

  [[nodiscard]] bool erased() const { return erased_; }

 private:
  [[nodiscard]] std::string_view key_of(Item item) const override { return items_[item].key; }
  void assign(Item item, const Shard& shard) override;
  [[nodiscard]] bool has_room(const Part& part) const override;
  void send(Trip& trip) override;
  void receive(Trip& trip) override;

  const std::vector<KeyValue> items_;
  const bool erases_;
  bool erased_ = false;
};

}  // namespace longarm::store
