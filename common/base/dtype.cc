#include "common/base/dtype.h"

#include <algorithm>
#include <array>
#include <limits>

#include "common/base/size.h"

namespace weightd {
namespace {

constexpr uint64_t kLargest = std::numeric_limits<int64_t>::max();

// clang-format off
constexpr auto kSafetensors = std::to_array<Dtype>({
    {"BF16", 1, 2}, {"F16", 1, 2}, {"F32", 1, 4}, {"F64", 1, 8}, {"C64", 1, 8}, {"BOOL", 1, 1},
    {"I8", 1, 1}, {"I16", 1, 2}, {"I32", 1, 4}, {"I64", 1, 8},
    {"U8", 1, 1}, {"U16", 1, 2}, {"U32", 1, 4}, {"U64", 1, 8},
    {"F8_E4M3", 1, 1}, {"F8_E5M2", 1, 1}, {"F8_E8M0", 1, 1},
    {"F8_E4M3FNUZ", 1, 1}, {"F8_E5M2FNUZ", 1, 1},
    {"F4", 2, 1}, {"F6_E2M3", 4, 3}, {"F6_E3M2", 4, 3},
});
constexpr auto kOthers = std::to_array<Dtype>({
    // ggml
    {"Q4_0", 32, 18}, {"Q4_1", 32, 20}, {"Q5_0", 32, 22}, {"Q5_1", 32, 24}, {"Q8_0", 32, 34},
    {"Q8_1", 32, 36}, {"Q1_0", 128, 18}, {"Q2_0", 64, 18},
    {"Q2_K", 256, 84}, {"Q3_K", 256, 110}, {"Q4_K", 256, 144}, {"Q5_K", 256, 176},
    {"Q6_K", 256, 210}, {"Q8_K", 256, 292},
    {"IQ1_S", 256, 50}, {"IQ1_M", 256, 56}, {"IQ2_XXS", 256, 66}, {"IQ2_XS", 256, 74},
    {"IQ2_S", 256, 82}, {"IQ3_XXS", 256, 98}, {"IQ3_S", 256, 110}, {"IQ4_NL", 32, 18},
    {"IQ4_XS", 256, 136}, {"TQ1_0", 256, 54}, {"TQ2_0", 256, 66},
    {"MXFP4", 32, 17}, {"NVFP4", 64, 36},
    // gemma.cpp. Its grouped types let the last group fall short, so they have no block size.
    {"SFP", 1, 1},
    // PyTorch: complex numbers of two F16, two BF16 and two F64, and an unsigned scale.
    {"C32", 1, 4}, {"BC32", 1, 4}, {"C128", 1, 16}, {"F8_E5M3FNU", 1, 1},
});
// clang-format on

const Dtype* FindIn(std::span<const Dtype> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Dtype::name);
  return found == table.end() ? nullptr : &*found;
}

std::optional<uint64_t> Product(uint64_t a, uint64_t b) {
  const std::optional<uint64_t> product = CheckedMultiply(a, b);
  return product && *product <= kLargest ? product : std::nullopt;
}

}  // namespace

const Dtype* FindDtype(std::string_view name) {
  const Dtype* found = FindIn(kSafetensors, name);
  return found != nullptr ? found : FindIn(kOthers, name);
}

const Dtype* FindSafetensorsDtype(std::string_view name) { return FindIn(kSafetensors, name); }

uint32_t ElementBytes(std::string_view dtype) {
  const Dtype* found = FindDtype(dtype);
  return found != nullptr && found->block_elements == 1 ? found->block_bytes : 0;
}

std::optional<uint64_t> CountElements(std::span<const uint64_t> shape) {
  // A zero does not excuse the other dimensions, whose product the strides hold.
  uint64_t count = 1;
  bool empty = false;
  for (const uint64_t dimension : shape) {
    empty |= dimension == 0;
    const std::optional<uint64_t> product = Product(count, std::max<uint64_t>(dimension, 1));
    if (!product) return std::nullopt;
    count = *product;
  }
  return empty ? 0 : count;
}

std::optional<uint64_t> PackedBytes(const Dtype& dtype, std::span<const uint64_t> shape) {
  const std::optional<uint64_t> count = CountElements(shape);
  if (!count || *count % dtype.block_elements != 0) return std::nullopt;
  return Product(*count / dtype.block_elements, dtype.block_bytes);
}

std::optional<uint64_t> SpannedBytes(std::span<const uint64_t> shape,
                                     std::span<const uint64_t> strides, uint64_t element_bytes) {
  const std::optional<uint64_t> count = CountElements(shape);
  if (!count || !Product(*count, element_bytes)) return std::nullopt;
  if (*count == 0) return 0;
  uint64_t elements = 1;
  for (size_t i = 0; i < shape.size(); ++i) {
    const std::optional<uint64_t> reach = Product(shape[i] - 1, strides[i]);
    if (!reach || *reach > kLargest - elements) return std::nullopt;
    elements += *reach;
  }
  return Product(elements, element_bytes);
}

std::vector<uint64_t> RowMajorStrides(std::span<const uint64_t> shape) {
  std::vector<uint64_t> strides(shape.size());
  uint64_t stride = 1;
  for (size_t i = shape.size(); i-- > 0;) {
    strides[i] = stride;
    stride *= std::max<uint64_t>(shape[i], 1);
  }
  return strides;
}

bool IsRowMajor(std::span<const uint64_t> shape, std::span<const uint64_t> strides) {
  if (std::ranges::find(shape, 0) != shape.end()) return true;
  uint64_t expected = 1;
  for (size_t i = shape.size(); i-- > 0;) {
    if (shape[i] != 1 && strides[i] != expected) return false;
    expected *= shape[i];
  }
  return true;
}

}  // namespace weightd
