#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <optional>
#include <set>

#include "daemon/catalog/scheduler.h"

namespace weightd::test {

// Runs everything on the test's thread, and can hold a lane back to put a race in a chosen order.
class ManualScheduler final : public catalog::Scheduler {
 public:
  void Post(catalog::Task task) override { tasks_.emplace_back(std::nullopt, std::move(task)); }
  void PostAfter(catalog::Clock::duration delay, catalog::Task task) override {
    timers_.emplace(now_ + delay, std::move(task));
  }
  void Offload(catalog::Lane lane, catalog::Task task) override {
    tasks_.emplace_back(lane, std::move(task));
  }
  catalog::Clock::time_point Now() const override { return now_; }

  void Hold(catalog::Lane lane) { held_.insert(lane); }
  void Resume(catalog::Lane lane) {
    held_.erase(lane);
    Settle();
  }

  // Lets the first task of a held lane through.
  void RunOne(catalog::Lane lane) {
    std::ranges::find(tasks_, lane, &Queued::first)->first.reset();
    Settle();
  }

  // Runs tasks until only those of held lanes are left.
  void Settle() {
    while (true) {
      const auto next = std::ranges::find_if(
          tasks_, [&](const auto& task) { return !task.first || !held_.contains(*task.first); });
      if (next == tasks_.end()) return;
      catalog::Task task = std::move(next->second);
      tasks_.erase(next);
      task();
    }
  }

  void Advance(catalog::Clock::duration time) {
    const catalog::Clock::time_point end = now_ + time;
    for (Settle(); !timers_.empty() && timers_.begin()->first <= end; Settle()) {
      auto due = timers_.extract(timers_.begin());
      now_ = due.key();
      due.mapped()();
    }
    now_ = end;
  }

 private:
  using Queued = std::pair<std::optional<catalog::Lane>, catalog::Task>;

  std::deque<Queued> tasks_;
  std::multimap<catalog::Clock::time_point, catalog::Task> timers_;
  std::set<catalog::Lane> held_;
  catalog::Clock::time_point now_;
};

}  // namespace weightd::test
