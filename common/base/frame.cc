#include "common/base/frame.h"

#include <bit>

namespace weightd {

static_assert(std::endian::native == std::endian::little, "weight files are little-endian");

std::string Frame(std::string_view payload) {
  const auto prefix = std::bit_cast<FramePrefix>(static_cast<uint32_t>(payload.size()));
  std::string frame(prefix.begin(), prefix.end());
  frame += payload;
  return frame;
}

Result<uint32_t> PayloadBytes(const FramePrefix& prefix, uint32_t limit) {
  const auto bytes = std::bit_cast<uint32_t>(prefix);
  if (bytes > limit) {
    return Fail(Code::kProtocol, "a frame of {} bytes is above the attach protocol's limit of {}",
                bytes, limit);
  }
  return bytes;
}

}  // namespace weightd
