#pragma once

#include <mutex>

#include "cli/options/arguments.hpp"

namespace longarm::cli {

/// The stores and buckets of `serve`. The stores' status may be asked for while they are being made.
class HostedStores {
 public:
  explicit HostedStores(const Arguments& arguments) : arguments_(arguments) { check(arguments); }

  /// Throws `invalid_argument` if a source would replace a store's region or a bucket's files.
  static void check(const Arguments& arguments);

  void host_on(Server& server);
  [[nodiscard]] std::vector<StoreStatus> status() const;

 private:
  const Arguments& arguments_;
  mutable std::mutex mutex_;
  std::vector<StoreHost> hosts_;
};

}  // namespace longarm::cli
