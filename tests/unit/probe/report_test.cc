// How given runs are shown.
#include <gmock/gmock.h>

#include "client/probe/records.h"
#include "client/probe/views.h"
#include "common/base/size.h"

namespace weightd::probe {
namespace {

Timing Taking(int64_t nanoseconds, bool warmup = false) {
  return {warmup, 1, std::chrono::nanoseconds(nanoseconds)};
}

TEST(Records, QuoteNamesAndLeaveOutWhatIsUnknown) {
  Report report{.host = "a\\b", .devices = {{{DeviceId::Kind::kGpu, 1}, "X, \"Y\""}}};
  report.latency.push_back(
      {{}, Order::kStrided, 4096, 64, {true, 4, std::chrono::nanoseconds(10), 33}});
  EXPECT_THAT(
      Csv(report),
      testing::EndsWith("\na\\b,gpu:1,\"X, \"\"Y\"\"\",,,,strided,true,4096,64,4,33,2.500\n"));
  EXPECT_THAT(Json(report),
              testing::StartsWith(R"({"latency":[{"host":"a\\b","device":"gpu:1",)"
                                  R"("device_name":"X, \"Y\"","order":"strided","warmup":true,)"));
}

TEST(Views, TableHasTheMedianOfEachPairWithoutTheWarmup) {
  Report report{.host = "h", .devices = {{{.index = 0}, "A"}, {{.index = 2}, "B"}}};
  const auto add = [&](size_t device, NodeId node, int64_t latency) {
    const Route route{device, node, os::PageType::kSmall};
    for (const Timing& timing : {Taking(999, true), Taking(900), Taking(latency), Taking(1)}) {
      report.latency.push_back({route, Order::kRandom, 4096, 64, timing});
      report.bandwidth.push_back({route, 4096, 2, timing});
    }
  };
  add(0, 0, 128);
  add(0, 3, 256);
  add(1, 0, 512);
  EXPECT_THAT(NodeTable(report),
              testing::EndsWith("PAGES  FROM            to node 0           to node 3\n"
                                "small  cpu:0   128 ns  32.0 GB/s   256 ns  16.0 GB/s\n"
                                "small  cpu:2   512 ns  8.00 GB/s                   -\n"));
}

TEST(Views, ChartNamesCachesAndTheGain) {
  Report report{.devices = {{.caches = {{1, 32 * kKiB}}}}};
  const auto add = [&](os::PageType type, uint64_t range, int64_t latency) {
    report.latency.push_back({{0, 0, type}, Order::kRandom, range, 64, Taking(latency)});
  };
  add(os::PageType::kSmall, 32 * kKiB, 1);
  add(os::PageType::kSmall, kGiB, 128);
  add(os::PageType::kTransparentHuge, 32 * kKiB, 1);
  add(os::PageType::kTransparentHuge, kGiB, 64);
  EXPECT_THAT(RangeCharts(report, 0, {.columns = 53}),
              testing::EndsWith("  RANGE  FITS        small           thp        GAIN\n"
                                " 32 KiB  L1     1.00 #          1.00 #         1.00x\n"
                                "  1 GiB  RAM     128 ########   64.0 #######   2.00x\n"));
}

}  // namespace
}  // namespace weightd::probe
