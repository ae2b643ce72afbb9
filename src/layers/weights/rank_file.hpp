#pragma once
// What a publisher serves for each version: a safetensors file whose metadata says which version it is and where its
// shards belong, and beside it a list of the tensors' digests.
//
// The digests can't be in the header: the file's own digest covers the header first, and both kinds are computed in
// the one pass that copies the tensors.

#include <optional>

#include <set>
#include "weights/header.hpp"

namespace longarm::weights {

inline constexpr unsigned max_world_size = 99'999;
inline constexpr std::string_view own_metadata_prefix = "longarm.";

struct Rank {
  unsigned index = 0;
  unsigned world_size = 1;

  auto operator<=>(const Rank&) const = default;
};

/// Such as "rank-00001-of-00004.safetensors".
std::string rank_file_name(Rank rank);
std::string digests_file_name(Rank rank);
/// The reverse of `rank_file_name`.
std::optional<Rank> rank_of_file(std::string_view name);
/// The folder in which a version stays for as long as it is kept, such as "policy@7".
std::string version_folder_name(std::string_view name, std::uint64_t version);

struct Stamp {
  std::string run;
  std::uint64_t version = 0;
  std::uint64_t started = 0;  ///< When the publisher was made, in nanoseconds of its host's clock. It orders runs.
};

/// Where an entry lies in the whole tensor. As in `BasicTensor`: both are empty if it is the whole.
struct Placement {
  Shape start{};
  Shape whole{};

  bool operator==(const Placement&) const = default;
};

/// All that a reader knows of one file.
struct FileLayout {
  std::string name;
  Header header;
  std::string identity{};  ///< Its region's digest, or else that region's ID.
                           // The rest is only for a publisher's files.
  Stamp stamp{};
  std::vector<Placement> placements{};  ///< One for each entry.
  std::string digests{};                ///< As served. Empty if they weren't.

  /// The tensors and metadata keys in which it may differ from other ranks. Unset in a file that was published with no
  /// such list, where all may.
  std::optional<std::set<std::string, std::less<>>> may_differ{};

  /// Empty if it isn't known.
  [[nodiscard]] std::string_view digest(std::size_t entry) const;
};

/// Entries with the same bytes are tied: the file has only the first, and its metadata names the others.
Header make_rank_header(Header header, const Stamp& stamp, std::span<const Placement> placements,
                        std::span<const std::string> may_differ);
/// The reverse. Throws `corrupt`.
FileLayout parse_rank_file(std::string name, Header header);

/// The digests are lines of this size: first that of the padded header, then one for each entry.
inline constexpr std::size_t digest_line_size = 33;
constexpr std::uint64_t digests_size(std::size_t entries) { return (entries + 1) * digest_line_size; }
std::string digest_of(ConstBytes bytes);
std::string identity_of(const RegionInfo& region);

}  // namespace longarm::weights
