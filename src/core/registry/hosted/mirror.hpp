#pragma once
// What a reader knows of the hosts' entries, with no I/O.

#include <map>
#include <memory>
#include <span>

#include "registry/entry.hpp"
#include "registry/hosted/protocol.hpp"

namespace longarm::registry::hosted {

struct Version {
  std::uint64_t revision = 0;
  std::shared_ptr<const Entry> entry;  ///< Null if it is withdrawn, or can't be read.
};

using Versions = std::map<std::string, Version>;

/// One host's entries under one prefix.
class Mirror {
 public:
  /// Takes the answer to a question from `position`. Returns whether anything changed. Throws `protocol` or `registry`,
  /// and then starts again from nothing.
  bool apply(const Summary& summary, ConstBytes records);

  [[nodiscard]] Position position() const { return position_; }
  /// The host's, when it answered.
  [[nodiscard]] Duration age() const { return age_; }
  [[nodiscard]] const Versions& versions() const { return versions_; }

 private:
  Position position_;
  Duration age_{};
  Versions versions_;
};

/// How old a host must be for its list to count. Until `lease_time`, a server may hold a lease from its predecessor.
inline Duration least_age(bool certain) { return certain ? lease_time : fill_time; }

/// Whether these answers, out of `hosts`, make a listing. A certain one takes more than half of the hosts, so that one
/// of them is among those that have granted any lease.
bool is_enough(std::span<const Mirror* const> answers, std::size_t hosts, bool certain);

/// Joins the hosts' lists. An entry never goes back to an earlier revision, although a write may have reached only
/// hosts that a later listing lacks.
class Merger {
 public:
  std::vector<ServiceInfo> merge(std::span<const Mirror* const> answers);

 private:
  Versions latest_;
};

}  // namespace longarm::registry::hosted
