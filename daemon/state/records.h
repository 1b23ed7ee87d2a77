#pragma once

#include <string>

#include "daemon/model/model.h"

namespace weightd::state {

// What a new copy's entry says about itself, so that it can be served without the catalog.
std::string SealRecord(const core::Version& version, const core::Origin& origin,
                       const sources::Checkpoint& checkpoint);

}  // namespace weightd::state
