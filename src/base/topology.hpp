#pragma once
// Where this host's devices are, according to sysfs.

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace longarm {

/// Empty for a device that is on no bus, such as a virtual interface.
struct DevicePlace {
  std::filesystem::path path;  ///< Under `devices`, where each bridge on the way is a folder.
  std::optional<std::uint64_t> numa_node;

  /// Of a link in sysfs to the device.
  static DevicePlace at(const std::filesystem::path& link);
  /// Of the card beneath it, if it is a VLAN or a bond.
  static DevicePlace of_interface(std::string_view name, const std::filesystem::path& interfaces = "/sys/class/net");
  static DevicePlace of_pci(std::string_view bus_id);

  /// Higher for each bridge that the two are both behind, and else if they are on one NUMA node.
  [[nodiscard]] unsigned nearness(const DevicePlace& other) const;
  /// Why transfers straight between the two may fail, such as an IOMMU or ACS. Empty if nothing shows that.
  [[nodiscard]] std::string obstacle_to(const DevicePlace& other) const;
  /// Keeps the calling thread to the device's own cores, if it may run on any. Memory that it touches first is then
  /// on that node too.
  void move_thread_here() const;
};

}  // namespace longarm
