#include "common/base/dtype.h"

#include <algorithm>
#include <array>
#include <limits>

#include "common/base/size.h"

namespace weightd {
namespace {

constexpr uint64_t kLargest = std::numeric_limits<int64_t>::max();

// clang-format off
constexpr auto kDtypes = std::to_array<Dtype>({
    // safetensors, the commonest first.
    {"BF16", 1, 2}, {"F16", 1, 2}, {"F32", 1, 4}, {"F64", 1, 8}, {"C64", 1, 8}, {"BOOL", 1, 1},
    {"I8", 1, 1}, {"I16", 1, 2}, {"I32", 1, 4}, {"I64", 1, 8},
    {"U8", 1, 1}, {"U16", 1, 2}, {"U32", 1, 4}, {"U64", 1, 8},
    {"F8_E4M3", 1, 1}, {"F8_E5M2", 1, 1}, {"F8_E8M0", 1, 1},
    {"F8_E4M3FNUZ", 1, 1}, {"F8_E5M2FNUZ", 1, 1},
    {"F4", 2, 1}, {"F6_E2M3", 4, 3}, {"F6_E3M2", 4, 3},
});
// clang-format on

std::optional<uint64_t> Product(uint64_t a, uint64_t b) {
  const std::optional<uint64_t> product = CheckedMultiply(a, b);
  return product && *product <= kLargest ? product : std::nullopt;
}

}  // namespace

const Dtype* FindDtype(std::string_view name) {
  const auto* found = std::ranges::find(kDtypes, name, &Dtype::name);
  return found == kDtypes.end() ? nullptr : found;
}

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
