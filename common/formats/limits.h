// Bounds on what a file may ask of us. docs/reference/formats.md states them to users.
#pragma once

#include <cstdint>

#include "common/base/size.h"

namespace weightd::formats {

inline constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // As in the safetensors package.
inline constexpr uint64_t kMaxTensors = 1'000'000;
inline constexpr uint64_t kMaxMetadataEntries = 100'000;
inline constexpr uint64_t kMaxFiles = 10'000;
inline constexpr uint64_t kMaxRank = 32;
inline constexpr uint64_t kMaxNameBytes = 64 * kKiB;
inline constexpr uint64_t kMaxNesting = 64;
inline constexpr uint64_t kMaxPickleSteps = 20'000'000;
inline constexpr uint64_t kMaxPickleNodes = 5'000'000;  // A tensor takes about ten.
inline constexpr uint64_t kMaxPickleStack = 1'000'000;  // A tuple's items all wait there at once.
inline constexpr uint64_t kMaxGraphFields = 50'000'000;

}  // namespace weightd::formats
