// What stands between a card and a GPU, in folders that are laid out as sysfs is.

#include "base/topology.hpp"

#include <gmock/gmock.h>
#include <unistd.h>

#include <array>
#include <fstream>

namespace longarm {
namespace {

class Topology : public testing::Test {
 protected:
  ~Topology() override { std::filesystem::remove_all(root); }

  void put(const std::string& file, std::string_view contents) const {
    std::filesystem::create_directories((root / file).parent_path());
    std::ofstream(root / file) << contents;
  }
  [[nodiscard]] DevicePlace device(const std::string& path, std::string_view numa_node = "0\n") const {
    put(path + "/numa_node", numa_node);
    return DevicePlace::at(root / path);
  }
  void set_acs(const std::string& bridge, std::uint32_t control) const {
    std::array<std::uint32_t, 1024> config{};
    config[64] = 0x0001U | 0x140U << 20U;  // Another capability comes first.
    config[0x140 / 4] = 0x000d;
    config[0x140 / 4 + 1] = control << 16U;
    put(bridge + "/config", {reinterpret_cast<const char*>(config.data()), sizeof config});
  }

  const std::filesystem::path root = testing::TempDir() + "longarm-topology-" + std::to_string(getpid());
};

TEST_F(Topology, EachObstacleBetweenTwoDevicesIsNamed) {
  using testing::HasSubstr;
  const DevicePlace card = device("0:0/1:0/card");
  const DevicePlace gpu = device("0:0/1:1/gpu");
  set_acs("0:0", 0x1d);  // Their transfers never reach it.
  set_acs("0:0/1:1", 0x01);
  put("0:0/1:0/card/iommu_group/type", "identity\n");
  EXPECT_EQ(card.obstacle_to(gpu), "");
  EXPECT_THAT(card.obstacle_to(device("8:0/gpu", "1\n")), HasSubstr("NUMA"));
  set_acs("0:0/1:1", 0x1d);
  EXPECT_THAT(card.obstacle_to(gpu), HasSubstr("ACS is on at PCI bridge 1:1"));
  put("0:0/1:0/card/iommu_group/type", "DMA-FQ\n");
  EXPECT_THAT(card.obstacle_to(gpu), HasSubstr("iommu=pt"));
}

TEST_F(Topology, AVlanOnABondIsWhereItsCardIs) {
  const DevicePlace card = device("net/eth2/device", "1\n");
  put("net/bond0/lower_eth2", "");
  put("net/bond0.100/lower_bond0", "");
  EXPECT_EQ(DevicePlace::of_interface("bond0.100", root / "net").path, card.path);
}

}  // namespace
}  // namespace longarm
