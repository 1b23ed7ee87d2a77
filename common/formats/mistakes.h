// Things that are handed over in place of weights, each named with its remedy.
#pragma once

#include <cstdint>
#include <string_view>

#include "common/base/result.h"

namespace weightd::formats {

// What a file that starts with `head` is, given that it is of no format that we read.
Error ExplainUnknownContent(std::string_view head, uint64_t file_bytes);

// `evidence` says how we know.
Error Unfinished(std::string_view evidence);

}  // namespace weightd::formats
