#pragma once
// Where servers are found by name. Entries are hints: connecting verifies them.

#include <longarm/status.hpp>
#include <memory>
#include <optional>
#include <string>
#include <vector>
#include "registry/lease.hpp"

namespace longarm::registry {

/// Writes one server's entry. Its methods throw `Errc::registry`, and its destructor withdraws the entry.
class EntryWriter {
 public:
  virtual ~EntryWriter() = default;

  /// Nothing that happens to an earlier entry of this server, however late, removes this one.
  virtual void create(const ServiceInfo& entry) = 0;
  /// Brings the entry up to date, and lets it last for another `lease_time`. Returns false if it has gone.
  virtual bool renew(const ServiceInfo& entry) = 0;
  /// Until the next write.
  [[nodiscard]] virtual Duration pause() const { return renewal_interval; }
};

/// What a client asks of a registry.
struct Query {
  std::string prefix;
  bool exact = false;  ///< These two are as in `ServiceOptions`.
  bool certain = false;
  /// A list that may lack servers will do, unless it is empty.
  bool any_will_do = false;
  /// What the client has heard already. A registry that can tell of changes waits until the answer differs.
  std::optional<std::vector<ServiceInfo>> known{};

  /// Those of `servers` that it asks for.
  [[nodiscard]] std::vector<ServiceInfo> matching(std::vector<ServiceInfo> servers) const;
};

/// A directory or etcd. Thread-safe. Each method blocks for a few seconds at most, and throws `Errc::registry`.
class Registry {
 public:
  virtual ~Registry() = default;

  /// For messages.
  [[nodiscard]] virtual std::string location() const = 0;
  /// The live entries whose names start with `prefix`, by name and then in the order that they joined.
  /// `certain` is as in `ServiceOptions`.
  virtual std::vector<ServiceInfo> list(std::string_view prefix, bool certain) = 0;
  virtual std::unique_ptr<EntryWriter> writer_for(const ServiceInfo& entry) = 0;
  /// Whether a failure may pass by itself, so that a server can start in spite of one.
  [[nodiscard]] virtual bool may_be_down() const = 0;
};

/// `location`, or else LONGARM_REGISTRY.
std::string effective_location(std::string_view location);
/// As `effective_location`, or else the user's private directory. Null for a hosted registry, which has the classes in
/// hosted/. It doesn't block. Throws `invalid_argument` for a location that makes no sense.
std::shared_ptr<Registry> open(std::string_view location);

/// Throws `invalid_argument`, naming the rule that is broken.
void check_service_name(std::string_view name);

}  // namespace longarm::registry
