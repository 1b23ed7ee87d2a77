// What the host and its CPUs are called, and their caches.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace weightd::os {

std::string HostName();

// Its model, or else its architecture. `root` is where the kernel's /proc and /sys are found.
std::string CpuName(uint32_t cpu, const std::filesystem::path& root = "/");

struct Cache {
  uint32_t level = 0;
  uint64_t bytes = 0;
  uint64_t sharers = 1;  // The CPUs that use this one cache.
};

// Those that hold data, nearest first. Empty if the kernel does not say.
std::vector<Cache> ReadCaches(uint32_t cpu, const std::filesystem::path& root = "/");

}  // namespace weightd::os
