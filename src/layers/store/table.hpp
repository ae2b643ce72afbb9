#pragma once

#include "store/calls.hpp"
#include "store/ownership.hpp"
#include "store/value_space.hpp"

namespace longarm::store {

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
  Located commit(const Reservation& reservation, const Fingerprint& key, std::uint64_t checksum, KeyHash hash);
  bool erase(const Fingerprint& key);
  /// Erases the keys in some slots that `keeps` says no to.
  void sweep(Slot first, Slot end, const std::function<bool(KeyHash)>& keeps);
  void count(const Hits& hits);

  [[nodiscard]] const Header& header() const { return header_; }

 private:
  [[nodiscard]] std::optional<Slot> find(const Fingerprint& key) const;
  Slot slot_for_new(const Fingerprint& key);
  void write_entry(Slot slot, const Entry& entry);
  void clear(Slot slot);
  void evict(Slot slot);
  void move_or_evict(ValueSpace::Id block, std::uint64_t& bytes_to_move);

  Header& header_;
  std::span<Entry> index_;
  Bytes values_;
  ValueSpace space_;
  std::vector<ValueSpace::Id> blocks_;  // By slot.
  std::vector<KeyHash> hashes_;         // By slot.
  std::uint64_t last_version_ = 0;
};

}  // namespace longarm::store
