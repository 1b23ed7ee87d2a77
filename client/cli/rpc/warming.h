#pragma once

#include <string>

#include "client/cli/command.h"
#include "common/base/result.h"
#include "common/os/socket.h"

namespace weightd::cli {

// Says on standard error that a model was evicted, and returns once it is warm again.
Status WarmEvicted(const std::string& name, const Globals& globals,
                   os::Deadline deadline = os::Deadline::max());

}  // namespace weightd::cli
