// Element types, and the geometry of tensors made of them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace weightd {

// The dtype of a tensor whose encoding weightd does not know. Its bytes are served as they are.
inline constexpr std::string_view kOpaque = "OPAQUE";

// Elements are stored in blocks; a plain type has one element to a block.
struct Dtype {
  std::string_view name;
  uint32_t block_elements;
  uint32_t block_bytes;
};

// Null for a name without a fixed block size.
const Dtype* FindDtype(std::string_view name);

// Only the 22 that safetensors defines.
const Dtype* FindSafetensorsDtype(std::string_view name);

// The size of one element, or 0 when elements do not have addresses of their own.
uint32_t ElementBytes(std::string_view dtype);

// These return nothing when the answer does not fit in 63 bits.
std::optional<uint64_t> CountElements(std::span<const uint64_t> shape);
// Also nothing when the elements do not fill whole blocks.
std::optional<uint64_t> PackedBytes(const Dtype& dtype, std::span<const uint64_t> shape);
// From the first byte of the first element to the last byte of the last.
std::optional<uint64_t> SpannedBytes(std::span<const uint64_t> shape,
                                     std::span<const uint64_t> strides, uint64_t element_bytes);

// Strides count elements, as in torch and DLPack.
std::vector<uint64_t> RowMajorStrides(std::span<const uint64_t> shape);
bool IsRowMajor(std::span<const uint64_t> shape, std::span<const uint64_t> strides);

}  // namespace weightd
