// Which tensors --dtype leaves wider than the rest, as the model's own engine would.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "common/sources/checkpoint.h"
#include "daemon/variant/variant.h"

namespace weightd::variant {

// The dtype that each of `tensors`, which are those of `source`, gets. Reads the configs beside the
// weights.
Result<std::vector<std::string>> ChooseDtypes(const sources::Checkpoint& source,
                                              std::span<const formats::Tensor> tensors,
                                              const Options& options);

}  // namespace weightd::variant
