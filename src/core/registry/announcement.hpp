#pragma once

#include <longarm/server.hpp>

#include "base/ticker.hpp"
#include "registry/lease.hpp"
#include "registry/registry.hpp"

namespace longarm::registry {

/// Keeps a server's entry in a registry, from `start` until `stop` or its own end. Thread-safe, but for those two.
class Announcement {
 public:
  /// With no `registry`, it is the hosted one in the client options.
  explicit Announcement(std::shared_ptr<Registry> registry) : registry_(std::move(registry)) {}
  Announcement(const Announcement&) = delete;
  Announcement& operator=(const Announcement&) = delete;
  ~Announcement() { stop(); }

  /// The labels are those that have been set. A registry that is only down for now is no error.
  void start(const ServiceInfo& entry);
  void stop();

  void set_label(std::string_view key, std::string_view value);
  void flush();
  [[nodiscard]] RegistryLease lease() const;
  void set_client_options(ClientOptions options);
  [[nodiscard]] ClientOptions client_options() const;

 private:
  void write();
  void write_or_warn();
  void warn(const std::exception& error);

  const std::shared_ptr<Registry> registry_;
  std::unique_ptr<EntryWriter> writer_;
  bool failing_ = false;

  mutable std::mutex mutex_;  // For the rest.
  ServiceInfo entry_;
  std::uint64_t revision_ = 0;        // Grows when a label changes.
  std::uint64_t tried_revision_ = 0;  // The latest whose write has ended, whether or not it failed.
  std::condition_variable tried_;
  ClientOptions client_options_;
  Lease lease_;
  bool ended_ = false;
  std::unique_ptr<Ticker> ticker_;
};

}  // namespace longarm::registry
