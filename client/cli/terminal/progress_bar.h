#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace weightd::cli {

// One line on standard error, redrawn in place and erased at the end. Draws nothing unless that
// stream is a terminal.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  // While `total_bytes` is zero, shows only `activity`, which must be ASCII.
  void Update(std::string_view activity, uint64_t done_bytes, uint64_t total_bytes);

 private:
  struct Sample {
    std::chrono::steady_clock::time_point time;
    uint64_t bytes;
  };

  std::string Rate(uint64_t done_bytes);

  std::string activity_;
  std::optional<Sample> first_;  // Not zero bytes when we join a load that is under way.
  size_t drawn_ = 0;
};

}  // namespace weightd::cli
