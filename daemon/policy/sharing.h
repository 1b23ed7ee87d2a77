// Which version a load can share, given that a version has one NUMA placement. Pure functions.
#pragma once

#include "daemon/model/inventory.h"

namespace weightd::core {

// Null if a new version must be made. One that is found may have another policy, but then nobody
// else minds that changing. A mapped file cannot be in two places, so that is a conflict.
Result<VersionPtr> FindShareable(const Inventory& inventory, const PendingLoad& load,
                                 std::string_view content_id);

// Whether the version that `load` has joined is to be moved to the load's own policy.
bool NeedsMove(const Inventory& inventory, const PendingLoad& load);

// The content's own id, unless another version has that.
std::string NewVersionId(const Inventory& inventory, const std::string& content_id);

}  // namespace weightd::core
