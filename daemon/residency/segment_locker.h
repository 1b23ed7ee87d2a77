#pragma once

#include "daemon/async/await.h"
#include "daemon/model/inventory.h"
#include "daemon/policy/keep_plan.h"
#include "daemon/policy/pressure.h"

namespace weightd::core {

// Brings the kept segments of mapped models into line with the plan, a step at a time, within what
// the budget and the host allow.
class SegmentLocker {
 public:
  struct Adopted {
    VersionPtr version;
    std::vector<size_t> kept;  // Hottest first.
    bool huge_pages_measured = false;
  };

  explicit SegmentLocker(Inventory& inventory);

  // Reads and locks segments that are marked as kept. Those that it cannot are unmarked.
  Async<> Take(Task& task, VersionPtr version, std::vector<size_t> segments, JobPtr job = nullptr);
  // Locks its hot segments with the locks of its others, if the lock limit leaves no other way.
  static Async<> LockHot(Task& task, VersionPtr version);
  // Unlocks the lowest-ranking `bytes`, those of `first` first, for what has just been charged.
  Async<> Displace(Task& task, uint64_t bytes, VersionPtr first);
  // Locks again what an earlier daemon kept, in order and as far as there is room.
  void Resume(std::vector<Adopted> adopted);

  void OnNewLimits();
  // Looks at available memory now, as it does several times a second anyway.
  void CheckPressure();
  // Whether the host has been short since the last call, with no segment left to give back.
  bool WasStarved() { return std::exchange(starved_, false); }
  const PressureValve& valve() const { return valve_; }
  // Whether it is the host, and not the budget, that keeps segments out.
  bool held_back() const { return held_back_; }
  // What the host can spare, less what loads under way have yet to fill.
  uint64_t SpareBytes() const;

 private:
  using Places = std::vector<std::pair<VersionPtr, size_t>>;
  struct Field {
    std::vector<Contender> contenders;
    Places places;  // One for each contender.
    Places stale;   // Kept, but no longer worth it.
    uint64_t kept_bytes = 0;
  };

  Async<> FollowPlan(Task& task);
  Async<> WatchPressure(Task& task);
  Async<> TakeAside(Task& task, VersionPtr version, std::vector<size_t> segments);
  Async<> ResumeOne(Task& task, Adopted adopted);
  Field Survey() const;
  uint64_t Allowance();
  void Release(const Places& places);

  Inventory& inventory_;
  Scheduler& scheduler_;
  PressureValve valve_;
  std::map<VersionPtr, Clock::time_point> taking_;  // And since when.
  bool held_back_ = false;
  bool starved_ = false;
};

}  // namespace weightd::core
