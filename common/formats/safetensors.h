#pragma once

#include <string_view>

#include "common/base/result.h"
#include "common/formats/reader.h"
#include "common/formats/tensor.h"

namespace weightd::formats {

// The format has no magic number, so ask this after every format that does.
bool LooksLikeSafetensors(std::string_view head);

Result<Contents> ParseSafetensors(const Reader& file);

}  // namespace weightd::formats
