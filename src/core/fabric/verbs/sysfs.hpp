#pragma once
// What sysfs says of the host's RDMA devices. None of it opens a device, or needs rdma-core.

#include <filesystem>
#include <string>
#include <vector>

namespace longarm::fabric::verbs {

class Sysfs {
 public:
  explicit Sysfs(const std::filesystem::path& classes = "/sys/class")
      : devices_(classes / "infiniband"), interfaces_(classes / "net") {}

  [[nodiscard]] std::vector<std::string> devices() const;
  /// False for a device with no connection manager and no reliable connections, such as EFA or usNIC.
  [[nodiscard]] bool has_connections(const std::string& device) const;
  /// The network interfaces whose addresses lead to a port: its own first, and then the bonds, VLANs and IPoIB
  /// children above it.
  [[nodiscard]] std::vector<std::string> interfaces_of(const std::string& device, unsigned port) const;
  /// Such as "mlx5_0 on eth2, mlx5_1 on eth3 (down)".
  [[nodiscard]] std::string describe_links() const;

 private:
  std::filesystem::path devices_;
  std::filesystem::path interfaces_;
};

}  // namespace longarm::fabric::verbs
