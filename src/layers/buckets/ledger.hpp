#pragma once

#include <longarm/status.hpp>
#include <memory>
#include <mutex>

namespace longarm::buckets {

/// What a bucket has of its capacity and its limits. Thread-safe.
class Ledger {
 public:
  explicit Ledger(BucketStatus start) : status_(std::move(start)) {}

  [[nodiscard]] BucketStatus status() const;
  /// Runs `change(BucketStatus&)` under the lock.
  void update(const auto& change) {
    const std::lock_guard lock(mutex_);
    change(status_);
  }

 private:
  friend class Room;

  mutable std::mutex mutex_;
  BucketStatus status_;
  std::uint64_t taken_ = 0;  // By all rooms.
  std::uint64_t pending_files_ = 0;
};

/// A share of a bucket's capacity, and of the files that its open uploads may have.
class Room {
 public:
  explicit Room(std::shared_ptr<Ledger> ledger) : ledger_(std::move(ledger)) {}
  Room(const Room&) = delete;
  Room& operator=(const Room&) = delete;
  ~Room();

  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  /// Throws `host_limit`. Its `needed` is not 0 if there would be room once others have let go.
  void grow(std::uint64_t bytes);
  /// For a file that is there already, whatever the capacity.
  void force(std::uint64_t bytes);
  /// Throws `invalid_argument` if `other` has less.
  void take_from(Room& other, std::uint64_t bytes);
  /// Throws `too_large`.
  void count_file();

 private:
  std::shared_ptr<Ledger> ledger_;
  std::uint64_t bytes_ = 0;
  std::uint64_t files_ = 0;
};

}  // namespace longarm::buckets
