// The two ways in which torch.save lays out a pickle and its storages.
#pragma once

#include <string_view>

#include "common/base/result.h"
#include "common/formats/reader.h"
#include "common/formats/tensor.h"

namespace weightd::formats::torch {

// A zip archive, the default since torch 1.6.
Result<Contents> ParseArchive(const Reader& file);

// Five pickles, and then the storages.
bool HasLegacyMagic(std::string_view head);
Result<Contents> ParseLegacy(const Reader& file);

inline Error BigEndian() {
  return Fail(Code::kBadFile,
              "this PyTorch checkpoint is big-endian; load it with torch on a little-endian "
              "machine and save it again");
}

}  // namespace weightd::formats::torch
