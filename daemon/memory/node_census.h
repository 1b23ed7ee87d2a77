#pragma once

#include <cstdint>

#include "common/base/result.h"
#include "daemon/memory/image.h"

namespace weightd::memory {

struct NodeCensus {
  BytesByNode bytes;
  uint64_t misplaced_bytes = 0;  // On another node than the image's placement gives them.
  uint64_t sample_bytes = 0;     // How much each page that was asked about stands for.
};

// Asks the kernel where the pages are that the daemon maps. It asks about some tens of thousands at
// most, spread evenly, so that the answer is prompt at any size. Reads nothing from a drive.
Result<NodeCensus> TakeNodeCensus(const Image& image);

}  // namespace weightd::memory
