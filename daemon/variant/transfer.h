#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <vector>

#include "daemon/variant/convert.h"

namespace weightd::variant {

// How one tensor, which is not empty, gets from the source into a variant. Its elements are
// numbered in row-major order. One whose elements have no addresses counts as a vector of bytes.
struct Transfer {
  uint32_t source_file = 0;
  uint64_t source_offset = 0;
  uint64_t source_width = 1;  // Of an element.
  // Both are empty unless the source is a strided view. Neither has dimensions of size 1.
  std::vector<uint64_t> shape;
  std::vector<uint64_t> source_strides;
  std::optional<Conversion> conversion;

  uint64_t offset = 0;
  uint64_t width = 1;
  // A tensor without padding is one row.
  uint64_t rows = 1;
  uint64_t columns = 0;
  uint64_t pitch = 0;  // Elements from the start of one row to that of the next.

  uint64_t end() const { return offset + rows * pitch * width; }

  uint64_t OffsetOf(uint64_t element) const {
    return offset + (element / columns * pitch + element % columns) * width;
  }

  // How many elements lie before this position in the variant's file.
  uint64_t ElementsBefore(uint64_t position) const {
    const uint64_t slots = (std::clamp(position, offset, end()) - offset) / width;
    return slots / pitch * columns + std::min(slots % pitch, columns);
  }

  void Copy(const std::byte* in, size_t count, std::byte* out) const {
    if (conversion) return Convert(*conversion, in, count, out);
    std::memcpy(out, in, count * width);
  }
};

// Some consecutive elements of a transfer, and the memory for them.
struct Slice {
  const Transfer* transfer = nullptr;
  uint64_t first = 0;
  uint64_t end = 0;
  std::byte* memory = nullptr;
  uint64_t memory_offset = 0;  // In the variant's file.

  std::byte* AddressOf(uint64_t element) const {
    return memory + (transfer->OffsetOf(element) - memory_offset);
  }
  // How many of its elements, from this one, follow one another with no padding between.
  uint64_t RunAt(uint64_t element) const {
    return std::min(end - element, transfer->columns - element % transfer->columns);
  }
  // For a packed source.
  uint64_t SourceOffsetOf(uint64_t element) const {
    return transfer->source_offset + element * transfer->source_width;
  }
};

}  // namespace weightd::variant
