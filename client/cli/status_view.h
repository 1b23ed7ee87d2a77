// The daemon's status, laid out for people.
#pragma once

#include <string>
#include <string_view>

#include "weightd/v1/service.pb.h"

namespace weightd::cli {

inline constexpr std::string_view kNoModels =
    "No models are loaded. Load one with `weightctl load SOURCE`.\n";

// Empty when no load is under way.
std::string LoadingTable(const v1::GetStatusResponse& status);

// A row for each model, the loads under way, the budget, and what the user could mend.
std::string Overview(const v1::GetStatusResponse& status);

// All that is known of each model in `status`.
std::string Details(const v1::GetStatusResponse& status);

}  // namespace weightd::cli
