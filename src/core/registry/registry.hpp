#pragma once
// Where servers are found by name. Entries are hints: connecting verifies them.

#include <longarm/status.hpp>
#include <memory>
#include <string>
#include <vector>

namespace longarm::registry {

/// Keeps an entry alive, and puts it back if the registry loses it. The destructor withdraws it.
class Announcement {
 public:
  virtual ~Announcement() = default;
};

/// Thread-safe. Each method blocks for a few seconds at most, and throws `Errc::registry`.
class Registry {
 public:
  virtual ~Registry() = default;

  /// For messages.
  [[nodiscard]] virtual std::string location() const = 0;
  /// The live entries whose names start with `prefix`, by name and then in the order that they joined.
  virtual std::vector<ServiceInfo> list(std::string_view prefix) = 0;
  /// A registry that is only down for now is no error: the entry appears when it is back.
  virtual std::unique_ptr<Announcement> announce(const ServiceInfo& entry) = 0;
};

/// Empty means LONGARM_REGISTRY, or else the user's private directory. It doesn't block.
/// Throws `invalid_argument` for a location that makes no sense.
std::shared_ptr<Registry> open(std::string_view location);

/// Throws `invalid_argument`, naming the rule that is broken.
void check_service_name(std::string_view name);

}  // namespace longarm::registry
