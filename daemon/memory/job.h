#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>

#include "common/base/result.h"

namespace weightd::memory {

// The part of long-running work that other threads may look at.
struct Job {
  std::atomic<uint64_t> done_bytes = 0;
  std::atomic<uint64_t> total_bytes = 0;
  std::atomic<bool> cancelled = false;
};

// Runs step(0) to step(count - 1), roughly in order, on enough threads to keep a drive busy.
// Stops at the first failure or at cancellation, and returns that error.
Status ForEachInParallel(size_t count, const Job& job, const std::function<Status(size_t)>& step);

}  // namespace weightd::memory
