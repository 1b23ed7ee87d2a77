// Read bandwidth to the pages of a model that this process has mapped.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "client/probe/bandwidth.h"
#include "client/probe/host.h"

namespace weightd::probe {

// All of `files` if they hold no more than `most` bytes, or else pieces from all over them.
Extents SampleOf(const Extents& files, uint64_t most);

// The pages that are in our page tables, by the node that the kernel says each is on, if it will
// say. Extents start on a page boundary. Nothing is faulted in, which would place it.
Result<std::map<std::optional<NodeId>, Extents>> GroupByNode(const Extents& extents,
                                                             const Host& host);

// Adds runs from each of `groups` to each node that holds some of `files`, or to the one asked for.
Status MeasureModel(const Extents& files, std::optional<NodeId> replica, const Request& request,
                    const Host& host, const std::vector<CpuGroup>& groups, Report& report);

}  // namespace weightd::probe
