// PyTorch checkpoints, zip and legacy. Their pickles are read as data, and never executed.
#pragma once

#include <string_view>

#include "common/base/result.h"
#include "common/formats/reader.h"
#include "common/formats/tensor.h"

namespace weightd::formats {

// Also true of other zip archives and pickles, for which ParseTorch says what they are.
bool LooksLikeTorch(std::string_view head);

Result<Contents> ParseTorch(const Reader& file);

}  // namespace weightd::formats
