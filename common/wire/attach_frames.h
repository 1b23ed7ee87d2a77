#pragma once

#include <functional>
#include <string>
#include <vector>

#include "common/base/numa_policy.h"
#include "common/sources/checkpoint.h"

namespace weightd::wire {

// A checkpoint's tensors and metadata as attach frames, the same for every client.
using RowFinder = std::function<std::vector<RowRange>(const formats::Tensor&)>;
std::string EncodeAttachFrames(const sources::Checkpoint& checkpoint, const RowFinder& rows_of);

}  // namespace weightd::wire
