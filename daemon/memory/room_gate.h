#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>

#include "common/base/result.h"

namespace weightd::memory {

// Lets threads take memory only while the host can spare it. Admission looks before a load begins,
// but other processes take memory too, and past a cgroup's limit the kernel answers with the OOM
// killer and not with an error.
class RoomGate {
 public:
  explicit RoomGate(uint64_t floor_bytes) : floor_bytes_(floor_bytes) {}

  // Runs `take`, which uses up to `bytes`, or gives kNoRoom if that would go below the floor.
  Status Pass(uint64_t bytes, const std::function<Status()>& take);

 private:
  const uint64_t floor_bytes_;
  std::mutex mutex_;
  std::condition_variable left_;
  uint64_t inside_bytes_ = 0;  // Granted, and perhaps not yet in the kernel's figures.
};

}  // namespace weightd::memory
