// Framing on the attach socket: a little-endian u32 length, then that many bytes of protobuf.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "common/base/result.h"
#include "common/base/size.h"

namespace weightd {

inline constexpr uint32_t kAttachProtocol = 1;
inline constexpr uint32_t kMaxClientFrameBytes = 64 * kKiB;
inline constexpr uint32_t kMaxDaemonFrameBytes = 256 * kMiB;
inline constexpr size_t kMaxFilesPerFrame = 64;

using FramePrefix = std::array<uint8_t, 4>;

std::string Frame(std::string_view payload);

// The length that `prefix` announces, or an error if it is above `limit`.
Result<uint32_t> PayloadBytes(const FramePrefix& prefix, uint32_t limit);

}  // namespace weightd
