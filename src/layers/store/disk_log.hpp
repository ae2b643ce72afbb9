#pragma once
// A store's files, whose format is in docs/reference/store.md.

#include <atomic>
#include <map>
#include <mutex>
#include <unordered_map>

#include "base/mapping.hpp"
#include "files/claimed_directory.hpp"
#include "store/layout.hpp"

namespace longarm::store {

/// Values that are appended to one segment after another, of which the oldest makes room. Nothing is flushed: whatever
/// a crash or the disk damages fails its checksum.
///
/// Thread-safe, and its lock is never held while the disk is waited for. One thread at a time may `write`.
class DiskLog {
 public:
  struct Place {
    std::uint64_t segment = 0;  ///< 0 while it is being written.
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
    std::uint64_t checksum = 0;
    WallTime expires{};        ///< Or the epoch, for never.
    bool is_expected = false;  ///< A batch has it, perhaps for a second time.
  };

  /// Values that are written together.
  class Batch {
   public:
    /// Room for the next value. Valid until the next call.
    Bytes space(std::uint64_t size);
    /// Takes what has been put there.
    void add(std::string key, std::uint64_t size, WallTime expires);
    [[nodiscard]] std::uint64_t size() const { return size_; }
    void clear();

   private:
    friend class DiskLog;
    Mapping memory_;
    std::uint64_t size_ = 0;
    std::vector<std::pair<std::string, Place>> values_;
  };

  /// Finds what an earlier server has left.
  DiskLog(const std::filesystem::path& path, std::string_view store, const Layout& layout);

  /// Nothing if it has expired.
  [[nodiscard]] std::optional<Place> find(const Fingerprint& key) const;
  /// Before a key goes into a batch, so that a `forget` meanwhile counts.
  void expect(const Fingerprint& key);
  /// It lasts through a restart once the next batch has been written. Returns whether it had the key.
  bool forget(const Fingerprint& fingerprint, std::string_view key);
  [[nodiscard]] bool has_unwritten_erasures() const;
  /// A value that is in use is worth writing again if its segment is below this, since that will go soon.
  [[nodiscard]] std::uint64_t first_lasting_segment() const { return first_lasting_; }
  /// How large a batch had best be.
  [[nodiscard]] bool is_enough(const Batch& batch) const;
  void describe(Totals& totals) const;

  /// Returns the segment that has the values. If it throws, they are lost.
  std::uint64_t write(const Batch& batch);
  /// Reads into `buffer`, which it grows. Throws `corrupt`, or what the disk gives.
  ConstBytes read(std::string_view key, const Place& place, Mapping& buffer) const;
  void unlock() const { directory_.unlock(); }

 private:
  struct Segment {
    std::uint64_t size = 0;  // Of both files.
    std::vector<Fingerprint> keys{};
  };
  using Segments = std::map<std::uint64_t, Segment>;
  struct Hash {
    std::size_t operator()(const Fingerprint& key) const { return key.low; }
  };

  [[nodiscard]] std::filesystem::path path_of(std::uint64_t segment, std::string_view kind) const;
  void load(std::uint64_t number);
  void start_segment();
  void make_room(std::uint64_t bytes, std::uint64_t keys);
  void drop_oldest();
  void drop(Segments::iterator segment);
  void append(const Batch& batch, const std::vector<std::string>& erased);
  void note(std::uint64_t segment, std::string_view key, const Place& place);

  const Layout layout_;
  const std::uint64_t segment_size_;
  const files::ClaimedDirectory directory_;

  mutable std::mutex mutex_;  // For the next two.
  std::unordered_map<Fingerprint, Place, Hash> places_;
  std::vector<std::string> erased_;
  std::atomic<std::uint64_t> used_ = 0;
  std::atomic<std::uint64_t> first_lasting_ = 1;

  // For the writer.
  Segments segments_;
  std::uint64_t records_ = 0;
  std::uint64_t newest_ = 0;
  Descriptor values_;  // Of the newest segment, while it is open.
  Descriptor keys_;
  std::uint64_t values_size_ = 0;
};

}  // namespace longarm::store
