#include "base/free_memory.h"

#include <gmock/gmock.h>

#include "support/scratch.h"

namespace drover {
namespace {

class FreeMemoryTest : public ::testing::Test {
 protected:
  FreeMemoryTest() {
    root.write("proc/meminfo", "MemTotal: 9000 kB\nMemFree: 10 kB\nMemAvailable: 8000 kB\n");
    root.write("proc/self/status", "VmRSS: 5 kB\nRssAnon: 1 kB\n");
  }

  testing::ScratchFolder root;
};

TEST_F(FreeMemoryTest, IsWhatTheMachineHasAvailableAndTheProcessHolds) {
  root.write("proc/self/cgroup", "0::/job\n");
  root.write("sys/fs/cgroup/job/memory.max", "max\n");
  EXPECT_EQ(free_memory(1, root.path())->bytes, 8001 * 1024);
}

TEST_F(FreeMemoryTest, AParentGroupLimitsItAndItsCacheIsFree) {
  root.write("proc/self/cgroup", "0::/slurm/job/step\n");
  root.write("sys/fs/cgroup/slurm/job/step/memory.max", "max\n");
  root.write("sys/fs/cgroup/slurm/job/memory.max", "50000\n");
  root.write("sys/fs/cgroup/slurm/job/memory.current", "45000\n");
  root.write("sys/fs/cgroup/slurm/job/memory.stat", "anon 5000\ninactive_file 30000\nactive_file 10000\n");
  EXPECT_EQ(free_memory(1, root.path())->bytes, 45000 + 1024);
  EXPECT_THAT(free_memory(1, root.path())->source, ::testing::HasSubstr("container"));
}

TEST_F(FreeMemoryTest, AContainerMaySeeItsOwnGroupAsTheRoot) {
  root.write("proc/self/cgroup", "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "70000\n");
  root.write("sys/fs/cgroup/memory/memory.usage_in_bytes", "30000\n");
  root.write("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 10000\n");
  EXPECT_EQ(free_memory(1, root.path())->bytes, 50000 + 1024);
}

}  // namespace
}  // namespace drover
