#pragma once
// What a source holds now.

#include <longarm/region.hpp>
#include <map>

#include "base/descriptor.hpp"
#include "files/sources_config.hpp"

namespace longarm::files {

/// A region as its source has it.
struct Entry {
  std::string version;     ///< Differs when the contents, or the way to serve them, may.
  std::uint64_t size = 0;  ///< What `make` will allocate.
  std::function<Region()> make;
  std::string file{};  ///< If it comes from one.
  bool writable = false;
  bool mapped = false;
  std::shared_ptr<const Descriptor> claim{};  ///< From `SavedRegions::claim`, if it is saved.
};
/// By the region's name.
using Entries = std::map<std::string, Entry>;

/// Whether `name` is `folder`, or lies under it.
bool is_within(const std::string& name, const std::string& folder);

/// For a size, a file or a folder. It loads nothing. Unless `quietly`, it warns of files that it leaves out.
Entries survey_here(const RegionSource& source, const SourcesConfig& config, bool quietly);

/// For a copy, which it makes unless the origin has the versions in `known`. `own_id` is that of the running server.
Entries survey_copy(const RegionSource& source, const SourcesConfig& config, const Entries& known,
                    std::optional<std::uint64_t> own_id);

/// How many names one of two maps lacks, or has with another `version`.
template <class Left, class Right>
std::size_t count_differences(const Left& left, const Right& right) {
  std::size_t shared = 0;
  std::size_t same = 0;
  for (const auto& [name, entry] : left) {
    const auto other = right.find(name);
    if (other == right.end()) continue;
    ++shared;
    if (other->second.version == entry.version) ++same;
  }
  return left.size() + right.size() - shared - same;
}

}  // namespace longarm::files
