#pragma once

#include "base/clock.hpp"
#include "store/calls.hpp"
#include "store/ownership.hpp"
#include "store/value_space.hpp"

namespace longarm::store {

/// What only the server knows of a value.
struct Stored {
  std::string key;
  KeyHash hash = 0;
  LeaseTime expires = LeaseTime::max();
  std::uint64_t segment = 0;   ///< Where the disk has it, or 0.
  Epoch hidden_in = no_epoch;  ///< When it was taken out of clients' sight, to be handed over.
};

/// What a server does to a store's region. One thread at a time may use it, while any number of clients read.
///
/// Gets rest on two rules: a value is in place before its entry is written, and its entry has been overwritten before
/// any byte of it is.
class Table {
 public:
  /// Space for one value, which no entry points to.
  struct Reservation {
    ValueSpace::Id block = ValueSpace::none;
    std::uint64_t start = 0;  ///< In bytes, from the first value.
    std::uint64_t size = 0;
  };

  /// `region` is zeroed.
  Table(const Layout& layout, Bytes region);

  /// Evicts as much as it takes. Nothing if other reservations are in the way, which can't be if there are none.
  std::optional<Reservation> reserve(std::uint64_t size);
  void release(const Reservation& reservation) { space_.release(reservation.block); }
  /// Makes what the reservation holds the key's value.
  Located commit(const Reservation& reservation, const Fingerprint& key, std::uint64_t checksum, Stored stored);
  [[nodiscard]] std::optional<Slot> find(const Fingerprint& key) const;
  void erase(Slot slot);
  /// Leaves the value where it is, and as easy to evict, under a fingerprint that no key has.
  void hide(Slot slot, Epoch epoch);
  /// Erases some of the values whose time has come. Returns when the next one's does.
  LeaseTime expire(LeaseTime now);
  void count(const Hits& hits);

  /// Null if the slot is empty, or there is no such slot.
  [[nodiscard]] Stored* stored(Slot slot) const { return slot < stored_.size() ? stored_[slot].get() : nullptr; }
  [[nodiscard]] const Entry& entry(Slot slot) const { return index_[slot]; }
  [[nodiscard]] const Header& header() const { return header_; }
  [[nodiscard]] Totals& totals() { return header_.totals; }

 private:
  Slot slot_for_new(const Fingerprint& key);
  void write_entry(Slot slot, const Entry& entry);
  void clear(Slot slot);
  void evict(Slot slot);
  void move_or_evict(ValueSpace::Id block, std::uint64_t& bytes_to_move);

  Header& header_;
  std::span<Entry> index_;
  Bytes values_;
  ValueSpace space_;
  std::vector<ValueSpace::Id> blocks_;           // By slot.
  std::vector<std::unique_ptr<Stored>> stored_;  // By slot.
  std::set<std::pair<LeaseTime, Slot>> expiring_;
  std::uint64_t last_version_ = 0;
};

}  // namespace longarm::store
