// Reads tensors on every core, and sums up their values.
#pragma once

#include <weightd/weightd.h>

#include <cstdint>
#include <functional>
#include <span>

#include "common/base/result.h"
#include "weightd/v1/tools.pb.h"

namespace weightd::cli {

// Called on the caller's thread, about ten times a second.
using ReportProgress = std::function<void(uint64_t done_bytes, uint64_t total_bytes)>;

// The result does not depend on the number of cores.
Result<v1::ModelStats> GatherStats(std::span<const weightd_tensor* const> tensors,
                                   const ReportProgress& report);

}  // namespace weightd::cli
