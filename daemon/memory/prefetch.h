#pragma once

#include <cstdint>
#include <span>

#include "common/base/result.h"
#include "daemon/memory/image.h"
#include "daemon/memory/job.h"

namespace weightd::memory {

// Reads whatever is cold of `pieces`, which come from Layout::Cover, and nothing around it.
// Returns how much that was. Starts no thread unless something is cold.
Result<uint64_t> Prefetch(const Image& image, std::span<const Piece> pieces, Job& job);

}  // namespace weightd::memory
