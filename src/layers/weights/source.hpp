#pragma once

#include <longarm/replicas.hpp>

namespace longarm::weights {

/// Where the bytes of a set of files come from. Thread-safe on a shared client.
class Source {
 public:
  Source() = default;
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  [[nodiscard]] virtual Transport transport() const = 0;
  /// Fills the extents, whose `region` is the file, and may change them.
  virtual void read(std::span<ReplicaExtent> extents, const WaitOptions& options) = 0;
  /// The whole file, with no copy.
  [[nodiscard]] virtual std::shared_ptr<std::byte> view(std::size_t file) = 0;
};

}  // namespace longarm::weights
