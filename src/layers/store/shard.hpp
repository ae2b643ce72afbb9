#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>

#include "store/disk_log.hpp"
#include "store/table.hpp"

namespace longarm::store {

/// One server's part of a store: its memory, and the handlers of its calls. Thread-safe. It has no thread of its own.
class Shard : public std::enable_shared_from_this<Shard> {
 public:
  /// A value as it was at one moment.
  struct Snapshot {
    Slot slot = 0;
    Entry entry;
    Stored stored;
  };

  Shard(Server& server, std::string_view name, const Layout& its_layout, const std::filesystem::path& dir);

  void start_put(Call call);
  void erase(Call call);
  void get(Call call);
  void count_hits(Call call);
  void give_ticket(Call call);

  [[nodiscard]] StoreStatus status() const;
  /// Visits each slot that has a value, under the lock, which it lets go of now and then.
  void sweep(const std::function<void(Slot, const Stored&)>& visit);
  /// Returns false if the value has gone or moved meanwhile.
  bool copy_out(const Snapshot& value, Bytes into);
  /// Puts a value from the disk into memory, unless it has been erased meanwhile. Returns whether the key is there now.
  bool bring_back(std::string_view key, ConstBytes value, const DiskLog::Place& place);
  /// Erases the values whose time has come, and returns how long it is until the next one's.
  Duration expire();

  const Names names;
  const Layout layout;
  const Region region;
  const std::optional<RegistryEntry> entry;  ///< If the server has a name.
  const std::unique_ptr<DiskLog> disk;       ///< May be null. Its lock comes after this one's.

  mutable std::mutex mutex;  ///< For the rest.
  Table table;
  Ownership ownership;
  bool is_leaving = false;
  std::function<void()> on_earlier_expiry;
  /// The slots whose values the disk may lack, each only once.
  std::deque<Slot> unwritten;
  std::vector<bool> is_unwritten;
  std::condition_variable disk_work;

 private:
  struct Key {
    Fingerprint fingerprint;
    Stored stored;
    Epoch epoch = no_epoch;  ///< These three are of the call.
    Duration ttl{};
    Ticket ticket = no_ticket;
  };
  struct Put {
    Call call;
    Key key;
    std::optional<Table::Reservation> reservation{};
  };
  struct Arrival;

  [[nodiscard]] Key key_of(const CallArgs& request) const;
  void receive(Put put);
  void commit(Arrival& arrival, Call call);
  void abandon(const Table::Reservation& reservation);
  void resume_waiting(std::unique_lock<std::mutex> lock);

  // Under the lock.
  [[nodiscard]] Answer judge(const Key& key);
  Located store(const Table::Reservation& reservation, Key key, std::uint64_t checksum);
  void count(const Hits& hits);
  void keep_on_disk(Slot slot);

  const Buffer values_;
  // A cancelled call counts against its client's quota until it is dropped, so no client can make this long.
  std::list<Put> waiting_;
  LeaseTime next_expiry_ = LeaseTime::max();
};

}  // namespace longarm::store
