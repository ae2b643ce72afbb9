#pragma once
// A bucket's names and calls. They are part of the wire format; see docs/internals/protocol.md.

#include <longarm/bucket.hpp>

#include "base/codec.hpp"

namespace longarm::buckets {

/// A client has this many of an upload's calls in flight, and a server takes no more out of order.
inline constexpr std::uint64_t window = 8;

/// The first byte of a call's arguments.
enum class Request : std::uint8_t {
  // Then the upload's ID, which the client chooses.
  begin,  ///< Then whether it is a folder, the room to reserve, and the name.
  abort,
  // Then that ID, and the call's number within the upload.
  reserve,  ///< Then how much more room.
  data,     ///< The input is more of the present file.
  records,  ///< The input is whole records.
  commit,   ///< Then whether only a free name will do. The result is whether it has taken the name.
  // With no upload.
  copy,    ///< Then two names.
  remove,  ///< Then whether a folder may go, and the name. The result is a count of files.
};

/// The first byte of a record.
enum class Record : std::uint8_t {
  file,  ///< Starts one: whether it is executable, its likely size, and its name within the upload.
  data,  ///< A 32-bit length, and more of the present file.
  keep,  ///< A name within the upload, and the digest of the file that is there now and is to stay.
};

/// How much of a bucket's capacity a file takes.
constexpr std::uint64_t room_for(std::uint64_t size) {
  constexpr std::uint64_t block = 4_KiB;
  return size > UINT64_MAX - block ? UINT64_MAX : std::max(block, (size + block - 1) / block * block);
}

inline std::string method_of(std::string_view bucket) { return std::string(bucket) + "/.bucket"; }

/// These two throw `invalid_argument`.
void check_bucket(std::string_view name, std::uint64_t capacity);
/// `name` starts with the bucket's. No name that passes leads out of a bucket's directory, or into its own files.
void check_path(std::string_view name);

}  // namespace longarm::buckets
