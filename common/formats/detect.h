// Tells formats apart by their content, never by a file's name.
#pragma once

#include <string_view>

#include "common/base/result.h"
#include "common/formats/reader.h"
#include "common/formats/tensor.h"

namespace weightd::formats {

struct Format {
  std::string_view name;
  std::string_view extension;  // What engines expect such a file to end in.
  bool self_contained;         // Its engines are given a file, and never the folder around it.
  bool (*recognises)(std::string_view head);
  Result<Contents> (*parse)(const Reader& file);
};

// Any file at all, as one tensor of bytes.
const Format& RawFormat();

// The format of `file`, or an error that says what the file is instead.
Result<const Format*> DetectFormat(const Reader& file);

}  // namespace weightd::formats
