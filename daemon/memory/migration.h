// Brings pages that are in memory to the nodes that their image's placement gives them. Nothing
// here writes to a page or reads from a drive.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "common/base/result.h"
#include "common/os/page_nodes.h"
#include "daemon/memory/image.h"
#include "daemon/memory/job.h"

namespace weightd::memory {

// In small pages, going by where the kernel said that each was before and after.
struct MoveTally {
  uint64_t moved = 0;
  uint64_t in_place = 0;
  uint64_t absent = 0;
  std::map<os::MoveObstacle, uint64_t> stayed;
};

// For a segment that was just read in. Steering puts most pages right as they are read; this is for
// those that were cached before, or met a node full of cache. Status reports any that it leaves.
void SettleSegment(const Image& image, size_t segment);

// Gives kNoRoom unless each node can take what `placement` would add to it of the `kept` segments.
Status RequireRoomToMove(const Image& image, const Placement& placement,
                         const std::vector<bool>& kept);

// Moves every segment, including what the page cache happens to hold of those that are not `kept`.
Result<MoveTally> MoveImage(const Image& image, const std::vector<bool>& kept, Job& job);

}  // namespace weightd::memory
