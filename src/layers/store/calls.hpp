#pragma once
// The calls that change a store. They are part of the wire format; see docs/protocol.md.

#include "store/layout.hpp"

namespace longarm::store {

/// Leaves room for the longest of the names below.
inline constexpr std::size_t max_store_name_size = 240;

/// Throws `invalid_argument`.
void check_store_name(std::string_view name);
/// Throws `invalid_argument` or `too_large`.
void check_key(std::string_view key);

struct Names {
  explicit Names(std::string_view name);

  std::string store;
  std::string region;
  std::string put;    ///< The input is the value, and the result its `Located`.
  std::string erase;  ///< The result is one byte: 1 if the key was stored.
  std::string hits;   ///< With no key.
};

/// A client's hits since its last report.
struct Hits {
  /// What fits in a call's arguments beside the longest key.
  static constexpr std::size_t most_slots = (max_args_size - 1 - max_key_size - sizeof(std::uint32_t)) / sizeof(Slot);

  std::uint32_t count = 0;  ///< It may be more than the slots.
  std::uint32_t slot_count = 0;
  std::array<Slot, most_slots> slots;  ///< The oldest first.
};

/// The arguments of all three.
struct CallArgs {
  std::string_view key;
  Hits hits;

  static std::string encode(std::string_view key, const Hits& hits);
  /// Throws `protocol`.
  static CallArgs decode(ConstBytes args);
};

}  // namespace longarm::store
