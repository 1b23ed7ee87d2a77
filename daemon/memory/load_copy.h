#pragma once

#include <string>

#include "daemon/memory/load.h"
#include "daemon/memory/supply.h"

namespace weightd::memory {

// Makes an entry in the store, with as many replicas as the placement has. Blocks. A failure or a
// cancellation leaves nothing behind.
Result<Resident> LoadCopy(const LoadOrder& order, Supply& supply, Store& store);

// Where in its entry the files of a replica are, when there are several.
std::string ReplicaFolder(NodeId node);

}  // namespace weightd::memory
