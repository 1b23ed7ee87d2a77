// The time and the cycles that a thread has had of its CPU.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <utility>

#include "common/base/result.h"
#include "common/os/handle.h"

namespace weightd::os {

// Stands still while the calling thread waits for a CPU. Some systems advance it only in ticks.
std::chrono::nanoseconds ThreadTime();

// Counts the core cycles that the thread which opened it spends in user space. The time-stamp
// counter is no substitute: it ticks at one rate whatever the core's clock does.
class CycleCounter {
 public:
  // Fails in most virtual machines and containers.
  static Result<CycleCounter> Open();

  // Nothing once the kernel has taken the hardware away.
  std::optional<uint64_t> Read() const;

 private:
  explicit CycleCounter(Handle event) : event_(std::move(event)) {}

  Handle event_;
};

}  // namespace weightd::os
