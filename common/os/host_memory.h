#pragma once

#include <cstdint>
#include <filesystem>

#include "common/base/result.h"

namespace weightd::os {

// The memory open to this process: the host's, narrowed by every cgroup above it.
struct HostMemory {
  uint64_t total = 0;
  uint64_t available = 0;  // Includes cache that the kernel can reclaim.
};

// `root` is where the kernel's /proc and /sys are found.
Result<HostMemory> ReadHostMemory(const std::filesystem::path& root = "/");

}  // namespace weightd::os
