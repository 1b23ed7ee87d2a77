// The daemon's status, laid out for people.
#pragma once

#include <string>

#include "weightd/v1/service.pb.h"

namespace weightd::cli {

// A row for each model, the loads under way, the budget, and what the user could mend.
std::string Overview(const v1::GetStatusResponse& status);

// All that is known of each model in `status`.
std::string Details(const v1::GetStatusResponse& status);

}  // namespace weightd::cli
