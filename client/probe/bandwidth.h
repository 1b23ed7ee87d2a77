// Read bandwidth: a thread on each CPU streams through its share of some memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "client/probe/runs.h"
#include "common/base/result.h"

namespace weightd::probe {

using Extent = std::span<const std::byte>;
using Extents = std::vector<Extent>;

uint64_t TotalBytes(const Extents& extents);

// Deals out every byte once, in order and about evenly. No share is empty, so there may be fewer.
std::vector<Extents> Share(const Extents& extents, size_t most);

// Reads every byte. The result depends on them all.
uint64_t Checksum(Extent extent);

// Adds a warm-up, and then `repeat` runs of equal length. `extents` must not be empty.
Status MeasureReads(const Route& route, const Extents& extents, std::span<const uint32_t> cpus,
                    uint32_t repeat, Report& report);

}  // namespace weightd::probe
