#include "store/disk_log.hpp"

#include <fcntl.h>

#include <charconv>
#include <longarm/gpu.hpp>
#include <set>

#include "base/codec.hpp"
#include "base/digest.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "files/input_file.hpp"

namespace longarm::store {
namespace {

constexpr std::uint64_t block_size = 4_KiB;
constexpr std::uint64_t erased_size = UINT64_MAX;
constexpr std::uint64_t longest_record = 42 + max_key_size;
constexpr std::uint64_t most_records_in_segment = 1U << 20U;

std::uint64_t whole_blocks(std::uint64_t size) { return (size + block_size - 1) / block_size * block_size; }

std::uint64_t value_checksum(std::string_view key, ConstBytes value) { return quick_hash(value, quick_hash(key)); }

/// The page cache would only hold a second copy of what is in memory. Some file systems can't do without it.
Descriptor open_values(const std::filesystem::path& path, int flags) {
  Descriptor file(check(::open(path.c_str(), flags | O_CLOEXEC | O_NOFOLLOW, 0600), "open " + quote(path.native())));
  if (fcntl(file.get(), F_SETFL, O_DIRECT) < 0 && errno != EINVAL) throw errno_error("open " + quote(path.native()));
  return file;
}

void add_record(std::string& records, std::string_view key, const DiskLog::Place& place) {
  const std::size_t start = records.size();
  wire::append_text(records, key);
  wire::append(records, place.offset, place.size, place.checksum, wire::to_wire(place.expires));
  wire::append(records, quick_hash(ConstBytes(records).subspan(start)));
}

}  // namespace

Bytes DiskLog::Batch::space(std::uint64_t size) {
  if (whole_blocks(size_ + size) > memory_.bytes().size()) {
    Mapping larger = Mapping::anonymous(whole_blocks(size_ + size) + 4_MiB);
    copy_bytes(larger.bytes().first(size_), memory_.bytes().first(size_));
    memory_ = std::move(larger);
  }
  return memory_.bytes().subspan(size_, size);
}

void DiskLog::Batch::add(std::string key, std::uint64_t size, WallTime expires) {
  const Place place{0, size_, size, value_checksum(key, memory_.bytes().subspan(size_, size)), expires};
  values_.emplace_back(std::move(key), place);
  size_ += size;
}

void DiskLog::Batch::clear() {
  if (memory_.bytes().size() > 32_MiB) memory_ = {};
  values_.clear();
  size_ = 0;
}

DiskLog::DiskLog(const std::filesystem::path& path, std::string_view store, const Layout& layout)
    : layout_(layout),
      segment_size_(std::min(layout.disk / 32, 1_GiB)),
      directory_(path, "format", "longarm store 1 " + printable(store), "store") {
  std::set<std::uint64_t> numbers;
  for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(directory_.path())) {
    const std::string name = entry.path().filename();
    std::uint64_t number = 0;
    std::from_chars(name.data(), name.data() + name.size(), number, 16);
    const bool is_ours = entry.path() == path_of(number, "keys") || entry.path() == path_of(number, "values");
    if (is_ours && number > 0 && number < UINT64_MAX / 2) numbers.insert(number);
  }
  for (const std::uint64_t number : numbers) {
    load(newest_ = number);
    make_room(0, 0);
  }
}

std::filesystem::path DiskLog::path_of(std::uint64_t segment, std::string_view kind) const {
  return directory_.path() / fmt::format("{:016x}.{}", segment, kind);
}

void DiskLog::load(std::uint64_t number) {
  const auto size_of = [&](std::string_view kind) {
    std::error_code missing;
    const std::uint64_t size = file_size(path_of(number, kind), missing);
    return missing ? 0 : size;
  };
  const std::uint64_t values_size = size_of("values");
  used_ += segments_[number].size = values_size + size_of("keys");
  try {
    if (size_of("keys") == 0) return;
    const files::InputFile::Contents records =
        files::InputFile(path_of(number, "keys")).read_all(2 * most_records_in_segment * longest_record);
    for (wire::Reader in(records.bytes); !in.empty();) {
      const ConstBytes key = in.get_sized();
      Place place{number};
      std::uint64_t expires = 0;
      in.get_into(place.offset, place.size, place.checksum, expires);
      place.expires = wire::wall_time(expires);
      if (in.get<std::uint64_t>() != quick_hash({key.data() - 2, 2 + key.size() + 4 * sizeof expires}))
        fail(Errc::corrupt, "a record is damaged");
      places_.erase(layout_.fingerprint(key.text()));
      if (place.size <= max_value_size && place.offset <= values_size && place.size <= values_size - place.offset) {
        expect(layout_.fingerprint(key.text()));
        note(number, key.text(), place);
      }
    }
  } catch (const Error& error) {
    log(LogLevel::warning, "the rest of {} is left out: {}", quote(path_of(number, "keys").native()), error.what());
  }
}

std::optional<DiskLog::Place> DiskLog::find(const Fingerprint& key) const {
  const std::lock_guard lock(mutex_);
  const auto found = places_.find(key);
  if (found == places_.end() || found->second.segment == 0) return std::nullopt;
  const WallTime expires = found->second.expires;
  return expires == WallTime() || expires > std::chrono::system_clock::now() ? std::optional(found->second)
                                                                             : std::nullopt;
}

void DiskLog::expect(const Fingerprint& key) {
  const std::lock_guard lock(mutex_);
  places_[key].is_expected = true;
}

bool DiskLog::forget(const Fingerprint& fingerprint, std::string_view key) {
  const std::lock_guard lock(mutex_);
  if (places_.erase(fingerprint) == 0) return false;
  erased_.emplace_back(key);
  return true;
}

bool DiskLog::has_unwritten_erasures() const {
  const std::lock_guard lock(mutex_);
  return !erased_.empty();
}

bool DiskLog::is_enough(const Batch& batch) const {
  return batch.size_ + batch.values_.size() * longest_record >= std::min(segment_size_, 4_MiB) ||
         batch.values_.size() > layout_.max_keys / 32;
}

void DiskLog::describe(Totals& totals) const {
  const std::lock_guard lock(mutex_);
  totals.disk_used = used_;
  totals.disk_keys = places_.size();
}

std::uint64_t DiskLog::write(const Batch& batch) {
  std::unique_lock lock(mutex_);
  const std::vector<std::string> erased = std::exchange(erased_, {});
  lock.unlock();
  try {
    append(batch, erased);
  } catch (const Error& error) {
    lock.lock();
    erased_.insert(erased_.begin(), erased.begin(), erased.end());
    for (const auto& [key, place] : batch.values_) {
      const auto known = places_.find(layout_.fingerprint(key));
      if (known != places_.end() && known->second.segment == 0) places_.erase(known);
    }
    lock.unlock();
    values_ = {};  // Its end is unknown.
    if (!segments_.empty() && segments_.rbegin()->second.keys.empty() && values_size_ == 0)
      drop(std::prev(segments_.end()));
    if (error.errc() == Errc::host_limit && !segments_.empty()) drop_oldest();  // Others have filled the disk.
    throw;
  }
  return newest_;
}

void DiskLog::append(const Batch& batch, const std::vector<std::string>& erased) {
  const std::uint64_t count = batch.values_.size() + erased.size();
  const std::uint64_t values = whole_blocks(batch.size_);
  make_room(values + count * longest_record, batch.values_.size());
  if (!values_ || segments_[newest_].size >= segment_size_ ||
      segments_[newest_].keys.size() > std::min(layout_.max_keys / 32, most_records_in_segment)) {
    start_segment();
  }
  std::string records;
  for (const std::string& key : erased) add_record(records, key, {.size = erased_size});
  std::vector<std::pair<std::string_view, Place>> kept;
  for (const auto& [key, in_batch] : batch.values_) {
    if (const std::lock_guard lock(mutex_); !places_.contains(layout_.fingerprint(key))) continue;  // It was erased.
    Place& place = kept.emplace_back(key, in_batch).second;
    place.offset += values_size_;
    add_record(records, key, place);
  }
  segments_[newest_].size += values + records.size();
  used_ += values + records.size();
  write_all(values_.get(), batch.memory_.bytes().first(values), quote(path_of(newest_, "values").native()));
  values_size_ += values;
  write_all(keys_.get(), records, quote(path_of(newest_, "keys").native()));
  for (const auto& [key, place] : kept) note(newest_, key, place);
}

void DiskLog::note(std::uint64_t segment, std::string_view key, const Place& place) {
  const Fingerprint fingerprint = layout_.fingerprint(key);
  segments_[segment].keys.push_back(fingerprint);
  ++records_;
  const std::lock_guard lock(mutex_);
  if (const auto known = places_.find(fingerprint); known != places_.end()) (known->second = place).segment = segment;
}

void DiskLog::start_segment() {
  values_ = {};
  segments_[++newest_];
  values_size_ = 0;
  const std::filesystem::path keys = path_of(newest_, "keys");
  keys_ = Descriptor(
      check(::open(keys.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600), "open " + quote(keys.native())));
  values_ = open_values(path_of(newest_, "values"), O_WRONLY | O_CREAT | O_EXCL);
}

void DiskLog::make_room(std::uint64_t bytes, std::uint64_t keys) {
  while (!segments_.empty() && (used_ + bytes > layout_.disk || records_ + keys > layout_.max_keys)) drop_oldest();
}

void DiskLog::drop_oldest() {
  first_lasting_ = segments_.begin()->first + 1 + segments_.size() / 8;
  drop(segments_.begin());
}

void DiskLog::drop(Segments::iterator segment) {
  const auto dropped = segments_.extract(segment);
  for (const Fingerprint& key : dropped.mapped().keys) {
    const std::lock_guard lock(mutex_);
    const auto known = places_.find(key);
    if (known == places_.end() || known->second.segment != dropped.key()) continue;
    known->second.is_expected ? void(known->second.segment = 0) : void(places_.erase(known));
  }
  used_ -= dropped.mapped().size;
  records_ -= dropped.mapped().keys.size();
  if (dropped.key() == newest_) values_ = {};
  for (const char* kind : {"keys", "values"}) {
    const std::filesystem::path path = path_of(dropped.key(), kind);
    if (unlink(path.c_str()) < 0 && errno != ENOENT)
      log(LogLevel::debug, "{}", errno_error("remove " + quote(path.native())).what());
  }
}

ConstBytes DiskLog::read(std::string_view key, const Place& place, Mapping& buffer) const {
  const std::filesystem::path path = path_of(place.segment, "values");
  const std::uint64_t skipped = place.offset % block_size;
  const std::uint64_t size = whole_blocks(skipped + place.size);
  if (size > buffer.bytes().size()) buffer = Mapping::anonymous(std::bit_ceil(size));
  const Descriptor file = open_values(path, O_RDONLY);
  const auto got = static_cast<std::uint64_t>(check(
      TEMP_FAILURE_RETRY(pread(file.get(), buffer.bytes().data(), size, static_cast<off_t>(place.offset - skipped))),
      "read " + quote(path.native())));
  const ConstBytes value = buffer.bytes().subspan(skipped, place.size);
  if (got < skipped + place.size || value_checksum(key, value) != place.checksum)
    fail(Errc::corrupt, "a value in {} is damaged", quote(path.native()));
  return value;
}

}  // namespace longarm::store
