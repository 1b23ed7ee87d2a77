#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <vector>

namespace weightd::core {

struct Limits {
  uint64_t budget_bytes = 0;
  uint64_t floor_bytes = 0;             // Available memory that the daemon leaves to others.
  std::chrono::seconds idle_timeout{};  // For models that name none. Zero is never.
  std::chrono::seconds build_idle_timeout = std::chrono::minutes(15);

  bool operator==(const Limits&) const = default;
};

using ModelRoots = std::vector<std::filesystem::path>;

}  // namespace weightd::core
