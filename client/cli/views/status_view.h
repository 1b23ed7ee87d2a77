// The daemon's status, laid out for people.
#pragma once

#include <string>

#include "weightd/v1/service.pb.h"

namespace weightd::cli {

// What stands in for an empty table of models.
std::string NoModels(const v1::GetStatusResponse& status);

// Each is empty when there is nothing of its kind.
std::string Savings(const v1::GetStatusResponse& status);
std::string LoadingTable(const v1::GetStatusResponse& status);
std::string FailedTable(const v1::GetStatusResponse& status);
std::string DaemonNotes(const v1::GetStatusResponse& status);

// A row for each model, the loads under way or failed, the budget, and what the user could mend.
std::string Overview(const v1::GetStatusResponse& status);

// All that is known of each model in `status`.
std::string Details(const v1::GetStatusResponse& status);

}  // namespace weightd::cli
