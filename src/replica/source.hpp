#pragma once

#include <longarm/client.hpp>
#include <optional>

#include "replica/pipeline.hpp"

namespace longarm::detail {

/// One server that may have the contents that are wanted, and the region that was last opened on it.
class Source {
 public:
  Source(std::uint64_t server_id, Operation<Connection> connecting)
      : server_id_(server_id), connecting_(std::move(connecting)) {}
  Source(const Connection& connection, const RemoteRegion& region)
      : server_id_(connection.info().server_id),
        connection_(connection),
        region_name_(region.info().name),
        region_(region) {}

  [[nodiscard]] std::uint64_t server_id() const { return server_id_; }

  [[nodiscard]] bool was_connected() const { return connection_.has_value(); }
  /// Doesn't block. Throws if connecting has failed.
  bool connected();
  /// The region, once it is open and known to be `wanted`. Doesn't block. Throws if it can't be had here.
  const RemoteRegion* region(const RegionInfo& wanted, Duration timeout);

  Pipeline pipeline;        ///< Empty between reads.
  TimePoint resting_until;  ///< Set for a server that is much slower than the others.

 private:
  std::uint64_t server_id_;
  std::optional<Operation<Connection>> connecting_;
  std::optional<Connection> connection_;
  std::string region_name_;  // Of whichever of the next two is set.
  std::optional<Operation<RemoteRegion>> opening_;
  std::optional<RemoteRegion> region_;
};

}  // namespace longarm::detail
