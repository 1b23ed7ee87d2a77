#pragma once

#include "common/base/result.h"
#include "daemon/memory/placement.h"

namespace weightd::memory {

// Gives kNoRoom, with the figures, unless each node can take its share and keep a reserve. The host
// as a whole may have plenty while a node has none, which kills the processes bound to that node.
Status RequireRoomOnNodes(const BytesByNode& shares);

}  // namespace weightd::memory
