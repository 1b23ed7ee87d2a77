#pragma once

#include <chrono>
#include <string_view>

#include "common/base/result.h"

namespace weightd {

// Reads "90", "90s", "15m", "15 min", "2h" or "7d". "never" is zero.
Result<std::chrono::seconds> ParseDuration(std::string_view text);

}  // namespace weightd
