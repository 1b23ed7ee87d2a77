#pragma once

#include "common/base/result.h"
#include "daemon/variant/source_window.h"
#include "daemon/variant/transfer.h"

namespace weightd::variant {

// Fills a slice whose source is a strided view. The slice is cut into boxes, and each box is halved
// until one read brings it in with little waste, and again until it fits in the CPU's cache.
Status Gather(const Slice& slice, SourceWindow& window);

}  // namespace weightd::variant
