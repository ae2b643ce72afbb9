// Limits are found wherever a container or a service manager has put them.

#include "base/control_groups.hpp"

#include <gtest/gtest.h>

#include <fstream>

#include "base/random.hpp"

namespace longarm {
namespace {

class ControlGroups : public testing::Test {
 protected:
  ~ControlGroups() override { std::filesystem::remove_all(root_); }

  void put(const std::string& file, const std::string& text) const {
    std::filesystem::create_directories((root_ / file).parent_path());
    std::ofstream(root_ / file) << text << '\n';
  }
  [[nodiscard]] std::uint64_t memory_left() const { return memory_left_in_control_groups(root_); }
  [[nodiscard]] std::uint64_t cores() const { return cores_in_control_groups(root_); }

 private:
  std::filesystem::path root_ = testing::TempDir() + "longarm-groups-" + std::to_string(random_id());
};

TEST_F(ControlGroups, WithoutAnyThereIsNoLimit) {
  EXPECT_EQ(memory_left(), UINT64_MAX);
  EXPECT_EQ(cores(), UINT64_MAX);
}

TEST_F(ControlGroups, TheTightestOfNestedGroupsCountsInVersion2) {
  put("proc/self/cgroup", "0::/pods/a:b/own");
  put("proc/self/mountinfo", R"(30 24 0:26 / /my\040groups rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate)");
  put("my groups/pods/a:b/own/memory.max", "max");
  put("my groups/pods/a:b/own/cpu.max", "max 100000");
  EXPECT_EQ(memory_left(), UINT64_MAX);
  EXPECT_EQ(cores(), UINT64_MAX);

  put("my groups/pods/a:b/memory.max", "5000");
  put("my groups/pods/memory.max", "9000");
  put("my groups/pods/memory.current", "8000");
  put("my groups/pods/memory.stat", "anon 7700\ninactive_file 100\nactive_file 200");
  put("my groups/pods/cpu.max", "800000 100000");
  put("my groups/pods/a:b/cpu.max", "250000 100000");
  EXPECT_EQ(memory_left(), 1300U);
  EXPECT_EQ(cores(), 3U);

  put("my groups/pods/memory.current", "9999");
  put("my groups/pods/cpu.max", "1000 100000");
  EXPECT_EQ(memory_left(), 0U);
  EXPECT_EQ(cores(), 1U);
}

TEST_F(ControlGroups, AContainerThatSeesOnlyItsPartOfVersion1FindsItsLimits) {
  put("proc/self/cgroup", "5:cpuset:/other\n4:memory:/docker/c1/job\n3:cpu,cpuacct:/docker/c1/job\n0::/unused");
  put("proc/self/mountinfo",
      "40 30 0:30 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
      "41 30 0:31 /docker/c1 /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
      "42 30 0:32 /docker/c1 /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n"
      "43 30 0:33 /docker/c1 /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct");
  put("sys/fs/cgroup/cpuset/job/tasks", "1");
  put("sys/fs/cgroup/memory/docker/memory.limit_in_bytes", "1");  // Of containers that this one runs.
  put("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712");
  put("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "7000");
  put("sys/fs/cgroup/memory/job/memory.usage_in_bytes", "1000");
  put("sys/fs/cgroup/memory/job/memory.stat", "active_file 1\ntotal_inactive_file 30\ntotal_active_file 20");
  put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "200000");
  put("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000");
  put("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "-1");
  put("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us", "100000");
  EXPECT_EQ(memory_left(), 6050U);
  EXPECT_EQ(cores(), 2U);

  put("sys/fs/cgroup/memory/memory.stat", "hierarchical_memory_limit 4000");
  EXPECT_EQ(memory_left(), 4000U);
}

TEST_F(ControlGroups, TheUsualPlaceIsTriedIfNoMountIsListed) {
  put("proc/self/cgroup", "4:memory:/slurm/job\n0::/");
  put("sys/fs/cgroup/memory/slurm/memory.limit_in_bytes", "1234");
  put("sys/fs/cgroup/cpu.max", "400000 100000");
  EXPECT_EQ(memory_left(), 1234U);
  EXPECT_EQ(cores(), 4U);
}

TEST_F(ControlGroups, AGroupThatTheProcessIsOutsideOfDoesNotCount) {
  put("proc/self/cgroup", "0::/../host");
  put("proc/self/mountinfo", "30 24 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw");
  put("sys/fs/cgroup/memory.max", "5000");
  EXPECT_EQ(memory_left(), UINT64_MAX);
}

}  // namespace
}  // namespace longarm
