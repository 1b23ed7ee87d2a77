#include "daemon/policy/pressure.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>

#include "common/base/size.h"
#include "tests/unit/daemon/draw.h"

namespace weightd::test {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t kBudget = 8 * kGiB;
constexpr uint64_t kFloor = kGiB;

// A host on which the daemon at once holds as much as its valve allows.
struct Host {
  core::PressureValve valve{kBudget, kFloor};
  core::Clock::time_point now;

  // `room` is what others leave, for the daemon and to spare. Counts the shortages acted on.
  int Pass(core::Clock::duration time, uint64_t room) {
    int shortages = 0;
    for (const auto end = now + time; now < end; now += 100ms) {
      const uint64_t charged = valve.ceiling();
      shortages += valve.Update(now, SubtractOrZero(room, charged), charged) ? 1 : 0;
    }
    return shortages;
  }
};

TEST(PressureValve, BriefDipsBelowTheFloorChangeNothing) {
  Host host;
  for (int dip = 0; dip < 10; ++dip) {
    EXPECT_EQ(host.Pass(300ms, kBudget + kFloor - kMiB), 0);
    EXPECT_TRUE(host.valve.is_short());
    EXPECT_EQ(host.Pass(100ms, kBudget + kFloor), 0);
    EXPECT_FALSE(host.valve.is_short());
  }
  EXPECT_EQ(host.valve.withheld(), 0U);
}

TEST(PressureValve, ALastingShortageIsMetOnceAndWithAMargin) {
  Host host;
  EXPECT_EQ(host.Pass(60s, kBudget + kFloor - kMiB), 1);
  EXPECT_GT(host.valve.withheld(), kMiB);
  EXPECT_LE(host.valve.withheld(), kFloor);
}

TEST(PressureValve, ADireShortageIsMetAtOnce) {
  Host host;
  EXPECT_EQ(host.Pass(100ms, kBudget + kFloor / 4), 1);
  EXPECT_GE(host.valve.withheld(), kFloor - kFloor / 4);
}

TEST(PressureValve, GivesBackFromWhatIsChargedAndNotFromUnusedBudget) {
  core::PressureValve valve(kBudget, kFloor);
  EXPECT_TRUE(valve.Update({}, 0, 3 * kGiB));
  EXPECT_LE(valve.ceiling(), 3 * kGiB - kFloor);
}

TEST(PressureValve, TakesMemoryBackLateAndSlowly) {
  Host host;
  host.Pass(2s, 0);
  ASSERT_EQ(host.valve.ceiling(), 0U);
  host.Pass(5s, 4 * kBudget);
  EXPECT_EQ(host.valve.ceiling(), 0U);
  host.Pass(10s, 4 * kBudget);
  EXPECT_GT(host.valve.ceiling(), 0U);
  EXPECT_LT(host.valve.ceiling(), kBudget / 2);
  host.Pass(60s, 4 * kBudget);
  EXPECT_EQ(host.valve.withheld(), 0U);
}

TEST(PressureValve, AGrantRaisesTheCeilingButNeverAboveTheBudget) {
  Host host;
  host.Pass(2s, 0);
  host.valve.Allow(2 * kGiB);
  host.valve.Allow(kGiB);
  EXPECT_EQ(host.valve.ceiling(), 2 * kGiB);
  host.valve.Allow(2 * kBudget);
  EXPECT_EQ(host.valve.ceiling(), kBudget);
}

RC_GTEST_PROP(PressureValve, NeverCausesAShortageOfItsOwn, ()) {
  Host host;
  for (uint64_t changes = UpTo(5); changes > 0; --changes) {
    const uint64_t room = kFloor + UpTo(12 * kGiB);
    host.Pass(2s, room);
    RC_ASSERT(host.Pass(std::chrono::seconds(UpTo(60)), room) == 0);
    RC_ASSERT(host.valve.ceiling() <= std::min(kBudget, room - kFloor));
  }
}

}  // namespace
}  // namespace weightd::test
