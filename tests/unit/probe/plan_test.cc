// Plans for hosts that we do not have.
#include "client/probe/plan.h"

#include "common/base/size.h"
#include "tests/unit/support/results.h"

namespace weightd::probe {
namespace {

using test::FailsWith;
using test::Must;
using testing::Contains;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using enum os::PageType;

// Node 0 has CPUs and memory, 2 only CPUs, 3 only memory, and 5 is outside the cpuset.
class Planning : public testing::Test {
 protected:
  Planning() {
    const os::HostMemory ample{16 * kGiB, 8 * kGiB};
    host_.topology.nodes = {{0, {0, 1}, ample, true, {{0, 10}, {3, 30}}},
                            {2, {2, 3}, {}, true, {{0, 30}, {3, 15}}},
                            {3, {}, ample, true, {}},
                            {5, {4}, ample, false, {}}};
    for (const NodeId node : {0, 2}) {
      host_.groups.push_back({{.id = {.index = node}, .cpu_node = node}, {node}});
    }
    host_.memory = ample;
  }

  Result<Plan> For(const Flags& flags) const { return MakePlan(TRY(ParseFlags(flags)), host_); }

  static auto Noted(const char* text) { return Contains(Field(&Note::message, HasSubstr(text))); }

  Host host_;
};

TEST_F(Planning, CoversEveryUsableNode) {
  const Plan plan = Must(For({}));
  EXPECT_EQ(plan.groups.size(), 2);
  EXPECT_THAT(plan.targets, ElementsAre(Target{0, kSmall}, Target{0, kTransparentHuge},
                                        Target{3, kSmall}, Target{3, kTransparentHuge}));
  EXPECT_EQ(plan.ranges, (Sizes{4 * kKiB, 256 * kMiB}));
  EXPECT_THAT(plan.notes, Noted("skipped hugetlb"));
  EXPECT_EQ(plan.home, 0);
  EXPECT_EQ(Must(For({.device = "cpu:2"})).home, 3);
}

TEST_F(Planning, SaysWhatIsWrongWithANode) {
  const auto invalid = [](const char* text) { return FailsWith(Code::kInvalid, text); };
  EXPECT_THAT(For({.device = "cpu:1"}), invalid("node 1 does not exist"));
  EXPECT_THAT(For({.device = "cpu:3"}), invalid("node 3 has no CPUs; choose from cpu:0, cpu:2"));
  EXPECT_THAT(For({.device = "cpu:5"}), invalid("cpuset"));
  EXPECT_THAT(For({.memory_node = "2"}), invalid("node 2 has no memory"));
  EXPECT_THAT(For({.memory_node = "5"}), invalid("cpuset"));
}

TEST_F(Planning, OutgrowsLargeCachesAndShrinksToFit) {
  host_.groups[1].device.cache_bytes = 192 * kMiB;
  EXPECT_EQ(Must(For({})).ranges.max, kGiB);
  host_.topology.nodes[2].memory = {kGiB, 100 * kMiB};
  const Plan plan = Must(For({}));
  EXPECT_EQ(plan.ranges.max, 64 * kMiB);
  EXPECT_THAT(plan.notes, Noted("ranges end at 64.0 MiB"));
}

TEST_F(Planning, NeverShrinksARangeThatWasAskedFor) {
  host_.topology.nodes[2].memory = {kGiB, 100 * kMiB};
  const Plan plan = Must(For({.range = "1G", .page_type = "small"}));
  EXPECT_THAT(plan.targets, ElementsAre(Target{0, kSmall}));
  EXPECT_THAT(plan.notes, Noted("node 3 has 68.0 MiB to spare"));
  EXPECT_THAT(For({.range = "1G", .memory_node = "3"}), FailsWith(Code::kNoRoom, "node 3"));
  host_.memory = {kGiB, kGiB};
  EXPECT_THAT(For({.range = "1G"}), FailsWith(Code::kNoRoom, "cgroup"));
}

TEST_F(Planning, UsesHugetlbOnlyWhereItIsReserved) {
  EXPECT_THAT(For({.page_type = "hugetlb"}), FailsWith(Code::kNoRoom, "vm.nr_hugepages"));
  host_.reserved = {{std::nullopt, 40 * kMiB}, {3, 40 * kMiB}};
  const Plan plan = Must(For({.page_type = "hugetlb"}));
  EXPECT_THAT(plan.targets, ElementsAre(Target{3, kReservedHuge}));
  EXPECT_EQ(plan.ranges.max, 32 * kMiB);
  EXPECT_THAT(plan.notes, Noted("node 0 has 0 B free"));
}

TEST_F(Planning, ClaimsNoNodeWhereTheCallsAreForbidden) {
  host_.placement = Fail(Code::kDenied, "forbidden");
  const Plan plan = Must(For({.page_type = "small"}));
  EXPECT_THAT(plan.targets, ElementsAre(Target{std::nullopt, kSmall}));
  EXPECT_THAT(plan.notes, Noted("node is unknown"));
  EXPECT_THAT(For({.memory_node = "0"}), FailsWith(Code::kDenied, "CAP_SYS_NICE"));
  host_.topology.nodes[0].memory_allowed = false;
  EXPECT_THAT(Must(For({.page_type = "small"})).targets, ElementsAre(Target{3, kSmall}));
}

}  // namespace
}  // namespace weightd::probe
