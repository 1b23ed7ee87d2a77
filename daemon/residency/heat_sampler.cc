#include "daemon/residency/heat_sampler.h"

#include "daemon/memory/working_set.h"

namespace weightd::core {
namespace {

using namespace std::chrono_literals;

struct Pace {
  Clock::duration period;
  size_t probes;
};
constexpr Pace kQuiet{500ms, 64};
constexpr Pace kLively{100ms, 2048};
constexpr auto kStayLively = 5s;

// A round of the sweep reads one segment in again, and marks a few more as recently used.
constexpr size_t kSweepTouches = 4;

struct Probe {
  VersionPtr version;
  ContentPtr content;
  size_t segment;
  bool touch = false;  // If it is warm.
  float share = 0;
};

// The next unlocked segments in turn. `next` counts through all segments of all versions.
std::vector<Probe> NextProbes(const Inventory& inventory, size_t most, size_t& next) {
  std::vector<Probe> probes;
  size_t position = 0;
  const size_t first = std::exchange(next, 0);
  for (const VersionPtr& version : inventory.versions()) {
    if (!version->is_serving() || version->overwritten_file) continue;
    for (size_t i = SubtractOrZero(first, position); i < version->segments.size(); ++i) {
      if (version->content->image().IsLocked(i)) continue;
      if (probes.size() == most) {
        next = position + i;
        return probes;
      }
      probes.push_back({version, version->content, i});
    }
    position += version->segments.size();
  }
  return probes;
}

Result<std::vector<Probe>> SampleAndTouch(std::vector<Probe> probes) {
  for (Probe& probe : probes) {
    const ContentPtr content = std::move(probe.content);
    probe.share = SampleSegment(content->image(), probe.segment);
    if (probe.share == 1 && probe.touch) content->image().Hold(probe.segment);
  }
  return probes;
}

}  // namespace

Async<> SampleHeat(Task& task, Inventory& inventory, const SegmentLocker& locker,
                   Prefetcher& prefetcher) {
  const Scheduler& scheduler = task.scheduler();
  size_t next = 0;
  size_t swept = 0;  // Counts the sweep's touches, to take segments in turn.
  Clock::time_point last_round = scheduler.Now();
  Clock::time_point lively_until;
  while (true) {
    const Pace pace = scheduler.Now() < lively_until ? kLively : kQuiet;
    AWAIT(Sleep(task, pace.period));
    const bool sweeps = !locker.valve().is_short();
    std::vector<Probe> probes = NextProbes(inventory, pace.probes, next);
    for (size_t i = 0; i < probes.size(); ++i) {
      probes[i].touch = sweeps && probes[i].version->segments[probes[i].segment].kept &&
                        (i + swept) % probes.size() < kSweepTouches;
    }
    // Only once all have been probed, or the two cycles could keep step and miss some for ever.
    if (next == 0) swept += kSweepTouches;
    if (!probes.empty()) {
      AWAIT_LET(probes, Run(task, Lane::kMemory, [own = std::move(probes)]() mutable {
                  return SampleAndTouch(std::move(own));
                }));
    }
    for (const auto& [version, content, segment, touch, share] : probes) {
      if (!version->is_serving()) continue;
      const Segment& state = version->segments[segment];
      if (state.resident_share.value_or(share) != share)
        lively_until = scheduler.Now() + kStayLively;
      inventory.NoteSample(version, segment, share);
      const memory::Piece whole{segment, version->content->image().segments()[segment]};
      if (sweeps && share < 1 && state.kept && !prefetcher.IsReading(version))
        prefetcher.Queue(version, {&whole, 1});
    }
    const Clock::duration elapsed = scheduler.Now() - std::exchange(last_round, scheduler.Now());
    inventory.AgeHeat(std::chrono::duration<float>(elapsed).count());
  }
}

}  // namespace weightd::core
