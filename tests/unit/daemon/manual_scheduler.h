#pragma once

#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <deque>
#include <map>
#include <set>

#include "daemon/async/scheduler.h"

namespace weightd::test {

// Runs everything on the test's thread, and can hold lanes back to put a race in a chosen order.
class ManualScheduler final : public core::Scheduler {
 public:
  using Kind = core::Lane::Kind;

  void PostAfter(core::Clock::duration delay, core::Callback callback) override {
    timers_.emplace(now_ + delay, std::move(callback));
  }
  bool Offload(const core::Lane& lane, core::Callback work) override {
    work_.emplace_back(lane, std::move(work));
    return true;
  }
  core::Clock::time_point Now() const override { return now_; }

  void Hold(Kind kind, bool only_members = false) { held_[kind] = only_members; }
  void Resume(Kind kind) {
    held_.erase(kind);
    Settle();
  }
  void ResumeAll() {
    held_.clear();
    Settle();
  }

  // Runs everything but the work of held lanes.
  void Settle() {
    while (true) {
      context().restart();
      context().poll();
      const auto next = std::ranges::find_if(work_, [&](const auto& queued) {
        const auto held = held_.find(queued.first.kind);
        return held == held_.end() || (held->second && !queued.first.for_member);
      });
      if (next == work_.end()) return;
      core::Callback work = std::move(next->second);
      work_.erase(next);
      work();
    }
  }

  void Advance(core::Clock::duration time) {
    const core::Clock::time_point end = now_ + time;
    for (Settle(); !timers_.empty() && timers_.begin()->first <= end; Settle()) {
      auto due = timers_.extract(timers_.begin());
      now_ = due.key();
      due.mapped()();
    }
    now_ = end;
  }

 private:
  std::deque<std::pair<core::Lane, core::Callback>> work_;
  std::multimap<core::Clock::time_point, core::Callback> timers_;
  std::map<Kind, bool> held_;
  core::Clock::time_point now_;
};

}  // namespace weightd::test
