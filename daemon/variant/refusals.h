#pragma once

#include "common/base/result.h"
#include "common/sources/checkpoint.h"
#include "daemon/variant/variant.h"

namespace weightd::variant {

// Fails, with a tensor as an example and a remedy, if the variant would be wrong or of no use.
// After it passes, no sum of the variant's sizes can overflow.
Status RequireSensible(const sources::Checkpoint& source, const Options& options);

}  // namespace weightd::variant
