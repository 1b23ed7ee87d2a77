// Lays out a new safetensors file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "common/formats/tensor.h"

namespace weightd::formats {

struct SafetensorsLayout {
  std::string header;         // All that comes before the first tensor: a whole number of pages.
  std::vector<size_t> order;  // Positions of the tensors, as they follow one another with no gaps.
  uint64_t file_bytes = 0;
};

// The format allows no gaps, so order is what aligns tensors: each as well as its size is, up to 64
// bytes.
std::vector<size_t> AlignedOrder(std::span<const Tensor> tensors);

// Takes the name, dtype, shape and `range.bytes` of packed tensors, and sets each `range.offset`.
// One whose dtype the format lacks is described in the header as a vector of U8.
Result<SafetensorsLayout> LayOutSafetensors(std::span<Tensor> tensors, const Metadata& metadata);

}  // namespace weightd::formats
