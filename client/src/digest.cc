#include "client/src/digest.h"

#include <fmt/core.h>

#define XXH_INLINE_ALL  // The library carries no dependency into an engine.
#include <xxhash.h>

namespace weightd::client {

std::string DigestOf(std::span<const std::byte> bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace weightd::client
