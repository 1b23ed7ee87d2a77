// gemma.cpp's BlobStore.
#pragma once

#include <string_view>

#include "common/base/result.h"
#include "common/formats/reader.h"
#include "common/formats/tensor.h"

namespace weightd::formats {

bool LooksLikeSbs(std::string_view head);

// A blob that is not a tensor becomes the metadata "blob.KEY.offset" and "blob.KEY.bytes".
Result<Contents> ParseSbs(const Reader& file);

}  // namespace weightd::formats
