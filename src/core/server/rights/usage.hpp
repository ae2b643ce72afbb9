#pragma once

#include <longarm/status.hpp>
#include <map>
#include <memory>
#include <mutex>

#include "fabric/device.hpp"

namespace longarm::detail {

/// The counts behind a `RegionUse`.
struct Usage : fabric::Traffic {
  std::atomic<std::uint64_t> opens = 0;
  std::atomic<std::uint64_t> atomics = 0;
};

/// Counts by token and name, which outlast the regions. Thread-safe.
class UsageTable {
 public:
  std::shared_ptr<Usage> of(const std::string& token, std::string_view region);
  /// Those that have been opened.
  [[nodiscard]] std::vector<RegionUse> list() const;

 private:
  mutable std::mutex mutex_;
  std::map<std::pair<std::string, std::string>, std::shared_ptr<Usage>> counts_;
};

}  // namespace longarm::detail
