#pragma once

#include "common/os/socket.h"

namespace weightd::os {

// Ends a connection for every process that holds it, as closing one handle does not.
void HangUp(const Connection& connection);

}  // namespace weightd::os
