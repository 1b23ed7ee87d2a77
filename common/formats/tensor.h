#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/base/note.h"
#include "common/base/size.h"

namespace weightd::formats {

// The fields mean what those of weightd.v1.Tensor do.
struct Tensor {
  std::string name;
  std::string dtype;
  std::vector<uint64_t> shape;
  std::vector<uint64_t> strides;  // Empty when the tensor is packed and row-major.
  uint32_t file = 0;
  Range range;
  std::optional<float> scale;
};

using Metadata = std::map<std::string, std::string>;

// What a parser finds in one file. Every range lies within the file, and all text is UTF-8.
struct Contents {
  std::vector<Tensor> tensors;
  Metadata metadata;
  std::vector<Note> notes;

  // What a file says of the set that it is one part of.
  struct Split {
    uint64_t number = 0;  // From zero.
    uint64_t count = 0;
    std::optional<uint64_t> total_tensors;
  };
  std::optional<Split> split;
};

}  // namespace weightd::formats
