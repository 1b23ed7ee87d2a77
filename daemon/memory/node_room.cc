#include "daemon/memory/node_room.h"

#include <algorithm>

#include "common/os/topology.h"

namespace weightd::memory {

Status RequireRoomOnNodes(const BytesByNode& shares) {
  for (const auto& [node, bytes] : shares) {
    const os::HostMemory memory = TRY(os::ReadNodeMemory(node));
    const uint64_t reserve = std::clamp(memory.total / 32, 32 * kMiB, 2 * kGiB);
    const uint64_t spare = SubtractOrZero(memory.available, reserve);
    if (bytes <= spare) continue;
    return Fail(Code::kNoRoom,
                "node {} would have to take {}, but has {} to spare of its {}; choose other nodes "
                "or interleave over more, or unload a model that is there",
                node, FormatSize(bytes), FormatSize(spare), FormatSize(memory.total));
  }
  return {};
}

}  // namespace weightd::memory
