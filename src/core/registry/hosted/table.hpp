#pragma once

#include <list>
#include <map>

#include "registry/hosted/protocol.hpp"

namespace longarm::registry::hosted {

/// The entries of one host, with no I/O and no lock.
///
/// An entry that is withdrawn or runs out stays for a while as a record that says so, for readers that ask what has
/// changed.
class Table {
 public:
  /// What the servers of one token may hold. Entries count until 20 s after their last renewal.
  static constexpr std::size_t entries_per_token = 20'000;
  static constexpr std::size_t bytes_per_token = 32_MiB;

  struct Written {
    std::uint64_t joined = 0;
    bool changed = false;
  };

  Table(std::uint64_t host_id, LeaseTime now) : host_id_(host_id), started_(now) {}

  /// Throws `protocol`, `too_large`, or `access_denied` if the entry is another token's.
  Written write(std::string_view token, Record record, LeaseTime now);
  /// Returns the keys of those that have run out.
  std::vector<std::string> expire(LeaseTime now);
  /// Appends the records that answer the question.
  Summary read(const Question& question, LeaseTime now, std::string& records) const;

  [[nodiscard]] Position position() const { return {host_id_, changes_}; }
  [[nodiscard]] std::size_t live() const { return live_; }

 private:
  struct Use {
    std::size_t entries = 0;
    std::size_t bytes = 0;
  };

  struct Slot {
    Record record;
    std::string token;
    LeaseTime until{};
    std::uint64_t change = 0;
  };
  using Slots = std::list<Slot>;

  void check_room(std::string_view token, const Record& record, const Record* replaced) const;
  void replace(Slot& slot, Record record);
  void prolong(Slots::iterator slot, LeaseTime now);
  void erase(Slots::iterator slot);

  std::uint64_t host_id_;
  LeaseTime started_;
  Slots slots_;  // The first to run out comes first.
  std::map<std::string, Slots::iterator, std::less<>> by_key_;
  std::map<std::uint64_t, const Slot*> by_change_;
  std::map<std::string, Use, std::less<>> use_;
  std::uint64_t changes_ = 0;
  std::uint64_t forgotten_ = 0;  // The latest change whose record has gone.
  std::uint64_t last_joined_ = 0;
  std::size_t live_ = 0;
};

}  // namespace longarm::registry::hosted
