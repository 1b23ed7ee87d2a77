#include "common/os/topology.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/base/size.h"
#include "tests/unit/support/files.h"
#include "tests/unit/support/results.h"

namespace weightd::test {
namespace {

using testing::ElementsAre;
using testing::Pair;

void WriteNode(const TempFolder& root, int id, std::string_view cpus, std::string_view distances,
               int total_kib) {
  const std::string folder = fmt::format("sys/devices/system/node/node{}/", id);
  WriteFile(root / (folder + "cpulist"), fmt::format("{}\n", cpus));
  WriteFile(root / (folder + "distance"), fmt::format("{}\n", distances));
  WriteFile(
      root / (folder + "meminfo"),
      fmt::format("Node {0} MemTotal:  {1} kB\nNode {0} MemFree:  {2} kB\nNode {0} Active:  7 kB\n"
                  "Node {0} Active(file):  {2} kB\nNode {0} Inactive(file):  {2} kB\n",
                  id, total_kib, total_kib / 8));
}

TEST(Topology, FollowsGapsCpusetsAndNodesThatLackMemoryOrCpus) {
  const TempFolder root;
  WriteFile(root / "sys/devices/system/node/online", "0,8,12-13\n");
  WriteFile(root / "proc/self/status", "Mems_allowed:\t00001001\nMems_allowed_list:\t0,12\n");
  WriteNode(root, 0, "0-1,4", "10 21 30 31", 8000);
  WriteNode(root, 8, "2-3", "21 10 32 33", 0);
  WriteNode(root, 12, "", "30 32 10 40", 800);
  WriteNode(root, 13, "", "31 33 40 10", 800);

  const os::Topology topology = Must(os::ReadTopology(root.path()));
  EXPECT_THAT(topology.MemoryNodes(), ElementsAre(0, 12));
  EXPECT_EQ(topology.OnlyMemoryNode(), std::nullopt);
  EXPECT_EQ(topology.NodeOfCpu(3)->id, 8);
  EXPECT_EQ(topology.NodeOfCpu(5), nullptr);
  EXPECT_THAT(topology.Find(8)->distances,
              ElementsAre(Pair(0, 21), Pair(8, 10), Pair(12, 32), Pair(13, 33)));
  EXPECT_EQ(topology.Find(0)->memory.available, 3000 * kKiB);
}

TEST(Topology, AKernelThatShowsNoNodesHasOne) {
  const TempFolder root;
  WriteFile(root / "proc/meminfo", "MemTotal: 64 kB\nMemAvailable: 32 kB\n");
  WriteFile(root / "sys/devices/system/cpu/online", "0-2\n");
  const os::Topology topology = Must(os::ReadTopology(root.path()));
  EXPECT_EQ(topology.OnlyMemoryNode(), 0);
  EXPECT_THAT(topology.nodes.at(0).cpus, ElementsAre(0, 1, 2));
}

}  // namespace
}  // namespace weightd::test
