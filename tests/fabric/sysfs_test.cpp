// Finding a port's interfaces, in folders that are laid out as sysfs is on hosts with cards.

#include "fabric/verbs/sysfs.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

namespace longarm::fabric::verbs {
namespace {

class SysfsLayout : public testing::Test {
 protected:
  using Names = std::vector<std::string>;
  ~SysfsLayout() override { std::filesystem::remove_all(root); }

  void put(const std::string& file, const std::string& line = "") const {
    std::filesystem::create_directories((root / file).parent_path());
    std::ofstream(root / file) << line << '\n';
  }

  const std::filesystem::path root = testing::TempDir() + "longarm-sysfs-" + std::to_string(getpid());
  const Sysfs sysfs{root};
};

TEST_F(SysfsLayout, ARocePortHasTheBondAndTheVlanAboveIt) {
  put("infiniband/mlx5_0/ports/1/gid_attrs/ndevs/0", "eth2");
  put("infiniband/mlx5_0/ports/1/state", "4: ACTIVE");
  put("net/eth2/upper_bond0");
  put("net/bond0/lower_eth3");
  put("net/bond0/upper_bond0.100");
  EXPECT_EQ(sysfs.interfaces_of("mlx5_0", 1), (Names{"eth2", "bond0", "bond0.100"}));
  EXPECT_EQ(sysfs.describe_links(), "mlx5_0 on eth2 or bond0 or bond0.100");
}

TEST_F(SysfsLayout, AContainersInterfaceIsFoundAmongTheGids) {
  put("infiniband/mlx5_0/ports/1/gid_attrs/ndevs/0");
  put("infiniband/mlx5_0/ports/1/gid_attrs/ndevs/5", "net1");
  EXPECT_EQ(sysfs.interfaces_of("mlx5_0", 1), Names{"net1"});
}

TEST_F(SysfsLayout, AnInfinibandPortHasItsOwnIpoibInterfaces) {
  put("infiniband/mlx4_0/device/net/ib0/dev_port", "0");
  put("infiniband/mlx4_0/device/net/ib0.8001/dev_port", "0");
  put("infiniband/mlx4_0/device/net/ib1/dev_port", "1");
  EXPECT_EQ(sysfs.interfaces_of("mlx4_0", 1), (Names{"ib0", "ib0.8001"}));
  EXPECT_EQ(sysfs.interfaces_of("mlx4_0", 2), Names{"ib1"});
  EXPECT_EQ(sysfs.interfaces_of("mlx4_0", 3), Names{});
}

}  // namespace
}  // namespace longarm::fabric::verbs
