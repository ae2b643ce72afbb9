#include "buckets/ledger.hpp"

#include "base/text.hpp"
#include "base/units.hpp"
#include "buckets/calls.hpp"

namespace longarm::buckets {

BucketStatus Ledger::status() const {
  const std::lock_guard lock(mutex_);
  BucketStatus status = status_;
  status.reserved = taken_ - std::min(taken_, status.used);
  return status;
}

Room::~Room() {
  const std::lock_guard lock(ledger_->mutex_);
  ledger_->taken_ -= bytes_;
  ledger_->pending_files_ -= files_;
}

void Room::grow(std::uint64_t bytes) {
  const std::lock_guard lock(ledger_->mutex_);
  BucketStatus& status = ledger_->status_;
  const auto left_beside = [&](std::uint64_t taken) { return status.capacity - std::min(status.capacity, taken); };
  if (bytes > left_beside(ledger_->taken_)) {
    ++status.refused;
    const std::uint64_t held = ledger_->taken_ - std::min(ledger_->taken_, status.used);
    throw Error(
        Errc::host_limit,
        fmt::format("bucket {} is full: {} more is needed, but of its {} files take {}, and uploads and readers "
                    "of old files hold {}; remove some files, or make it larger",
                    quote(status.name), format_size(bytes), format_size(status.capacity), format_size(status.used),
                    format_size(held)),
        false, bytes <= left_beside(status.used + bytes_) ? bytes : 0);
  }
  ledger_->taken_ += bytes;
  bytes_ += bytes;
}

void Room::force(std::uint64_t bytes) {
  const std::lock_guard lock(ledger_->mutex_);
  ledger_->taken_ += bytes;
  bytes_ += bytes;
}

void Room::take_from(Room& other, std::uint64_t bytes) {
  if (bytes > other.bytes_) fail(Errc::invalid_argument, "the upload has sent more than it has reserved room for");
  other.bytes_ -= bytes;
  bytes_ += bytes;
}

void Room::count_file() {
  const std::lock_guard lock(ledger_->mutex_);
  if (ledger_->pending_files_ == max_bucket_files) {
    fail(Errc::too_large, "a bucket's open uploads may have {} files in all; upload fewer at a time", max_bucket_files);
  }
  ++ledger_->pending_files_;
  ++files_;
}

}  // namespace longarm::buckets
