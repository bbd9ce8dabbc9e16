#include "base/cores.h"

#include <fmt/format.h>
#include <gtest/gtest.h>
#include <sched.h>

#include "support/scratch.h"

namespace drover {
namespace {

class CoresTest : public ::testing::Test {
 protected:
  testing::ScratchFolder root;
};

TEST_F(CoresTest, TheLeastQuotaOfAGroupAndItsParentsCounts) {
  root.write("proc/self/cgroup", "0::/pod/container\n");
  root.write("sys/fs/cgroup/pod/container/cpu.max", "max 100000\n");
  EXPECT_EQ(cpu_quota(root.path()), std::nullopt);
  root.write("sys/fs/cgroup/cpu.max", "800000 100000\n");
  root.write("sys/fs/cgroup/pod/cpu.max", "175000 50000\n");
  EXPECT_EQ(cpu_quota(root.path()), 3);
  root.write("sys/fs/cgroup/pod/container/cpu.max", "10000 100000\n");
  EXPECT_EQ(cpu_quota(root.path()), 1);
}

TEST_F(CoresTest, AContainerOfVersion1SeesItsOwnGroupAsTheRoot) {
  root.write("proc/self/cgroup", "6:cpuset:/other\n5:cpuacct,cpu:/docker/abc\n");
  for (const std::string group : {"", "other/"}) {
    root.write("sys/fs/cgroup/cpu/" + group + "cpu.cfs_quota_us", group.empty() ? "-1\n" : "100000\n");
    root.write("sys/fs/cgroup/cpu/" + group + "cpu.cfs_period_us", "100000\n");
  }
  EXPECT_EQ(cpu_quota(root.path()), std::nullopt);
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "400000\n");
  EXPECT_EQ(cpu_quota(root.path()), 4);
}

TEST_F(CoresTest, TheThreadsOfACoreCountAsOne) {
  cpu_set_t allowed{};
  ::sched_getaffinity(0, sizeof allowed, &allowed);
  EXPECT_EQ(physical_cores(root.path()), CPU_COUNT(&allowed));
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed))
      root.write(fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu), "0-1023\n");
  }
  EXPECT_EQ(physical_cores(root.path()), 1);
}

}  // namespace
}  // namespace drover
