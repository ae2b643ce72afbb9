#pragma once

#include <longarm/server.hpp>
#include <map>

#include "cli/arguments.hpp"

namespace longarm::cli {

/// Publishes the sources of `serve`, and remembers enough of each region to tell when its source has changed.
class Publisher {
 public:
  /// Checks the sources against each other, before any is loaded.
  Publisher(const Arguments& arguments, Server& server);

  /// Publishes everything, or throws.
  void load();
  /// Moves over the names whose source has changed. A source that fails is logged, and stays as it was.
  void reload();

 private:
  /// A region as its source has it now.
  struct Entry {
    std::string version;     ///< Differs when the contents may.
    std::uint64_t size = 0;  ///< What `make` will allocate.
    std::function<Region()> make;
  };
  using Entries = std::map<std::string, Entry>;

  /// A region that has been made from an entry.
  struct Loaded {
    std::string version;
    Region region;
  };
  using Regions = std::map<std::string, Loaded>;

  enum class Survey { first, reload, recheck };

  [[nodiscard]] Entries survey(const Source& source, Survey purpose) const;
  [[nodiscard]] Entries survey_path(const Source& source, bool quietly) const;
  [[nodiscard]] Entries survey_copy(const Source& source, bool starting) const;
  [[nodiscard]] bool is_writable(const std::string& name) const;
  /// Returns how many names changed.
  std::size_t update(const Source& source, Entries entries);
  /// Makes the regions that `regions` lacks or has another version of, and drops those that `entries` lacks.
  void make_changed(const Source& source, const Entries& entries, Regions& regions) const;
  /// For a folder, repeats that until no file has changed meanwhile.
  [[nodiscard]] Regions make_consistent(const Source& source, Entries entries) const;
  void publish_all_under(const std::string& folder);

  const Arguments& arguments_;
  Server& server_;
  std::map<std::string, Regions> published_;  // By source, then by region.
};

}  // namespace longarm::cli
