#pragma once
// Where a bucket keeps its files.

#include <functional>
#include <longarm/region.hpp>
#include <map>

#include "buckets/ledger.hpp"

namespace longarm::buckets {

/// What one file's bytes take. It is their region's owner, so it lasts until the last reader has let go.
struct Contents {
  explicit Contents(std::shared_ptr<Ledger> ledger) : room(std::move(ledger)) {}
  Contents(const Contents&) = delete;
  Contents& operator=(const Contents&) = delete;
  /// Removes `path`, unless the bucket still has a name for it.
  ~Contents();

  Room room;
  std::string path;       ///< Empty in memory.
  std::size_t names = 0;  ///< Under the lock of the `Index`.
};

struct File {
  Region region;
  std::shared_ptr<Contents> contents;
};
using Files = std::map<std::string, File, std::less<>>;

/// A file whose bytes are still coming.
class Draft {
 public:
  virtual ~Draft() = default;
  virtual void append(ConstBytes bytes) = 0;
  /// A read-only region with its digest, which owns the draft's `Contents`.
  virtual Region finish() = 0;
};

/// A change that is ready to be made in one step. Dropping it removes what it has left over.
class Change {
 public:
  virtual ~Change() = default;
  /// Puts it in place of `name` within the bucket, or throws and changes nothing. One change at a time.
  virtual void make(const std::string& name) = 0;
  /// After `make`, and before the next: returns when a power cut can't undo it.
  virtual void flush() = 0;
};

/// Thread-safe.
class Storage {
 public:
  virtual ~Storage() = default;
  /// What an earlier server has left, under their names within the bucket.
  virtual Files load(const std::shared_ptr<Ledger>& ledger) = 0;
  /// Throws `host_limit` if the host can't hold this much more, whatever the bucket's capacity.
  virtual void check_room(std::uint64_t bytes) const = 0;
  virtual std::unique_ptr<Draft> draft(std::shared_ptr<Contents> contents, std::uint64_t likely_size,
                                       bool executable) = 0;
  /// `files` is one with an empty name, or those of a folder, or none for a removal. Null if there is nothing to do.
  virtual std::unique_ptr<Change> prepare(const Files& files) = 0;
};

std::unique_ptr<Storage> in_memory();
std::unique_ptr<Storage> in_directory(std::string_view bucket, const std::filesystem::path& path);

}  // namespace longarm::buckets
