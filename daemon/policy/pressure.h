#pragma once

#include <cstdint>
#include <optional>

#include "daemon/async/scheduler.h"

namespace weightd::core {

// Decides how much of the budget to give back to a host that is short of memory, and when to take
// it again. Plain arithmetic: the caller supplies the figures and the time.
class PressureValve {
 public:
  PressureValve(uint64_t budget_bytes, uint64_t floor_bytes)
      : budget_(budget_bytes), floor_(floor_bytes), ceiling_(budget_bytes) {}

  // `available` includes reclaimable cache, so streaming does not lower it. Returns whether the
  // shortage is one to act on now.
  bool Update(Clock::time_point now, uint64_t available, uint64_t charged);

  // The most that should be charged at present.
  uint64_t ceiling() const { return ceiling_; }
  uint64_t withheld() const { return budget_ - ceiling_; }
  bool is_short() const { return short_since_.has_value(); }

  // How much of `available` may be taken. A margin above the floor keeps taking and giving apart.
  uint64_t Spare(uint64_t available) const;

  // A load was granted room that is really there, so there is no call to withhold that.
  void Allow(uint64_t charged);

 private:
  uint64_t budget_;
  uint64_t floor_;
  uint64_t ceiling_;
  std::optional<Clock::time_point> short_since_;
  Clock::time_point recover_from_;
};

}  // namespace weightd::core
