#include "daemon/memory/node_room.h"

#include "common/os/topology.h"

namespace weightd::memory {

Status RequireRoomOnNodes(const BytesByNode& shares) {
  for (const auto& [node, bytes] : shares) {
    const os::HostMemory memory = TRY(os::ReadNodeMemory(node));
    const uint64_t spare = os::SpareOf(memory);
    if (bytes <= spare) continue;
    return Fail(Code::kNoRoom,
                "node {} would have to take {}, but has {} to spare of its {}; choose other nodes "
                "or interleave over more, or unload a model that is there",
                node, FormatSize(bytes), FormatSize(spare), FormatSize(memory.total));
  }
  return {};
}

}  // namespace weightd::memory
