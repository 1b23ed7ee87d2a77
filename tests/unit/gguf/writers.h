// Writes GGUF and .sbs files, well formed or not, with no code in common with the parsers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weightd::test {

template <typename... T>
std::string Bytes(T... values) {
  return (std::string(reinterpret_cast<const char*>(&values), sizeof values) + ...);
}

// `file` with `bytes` written over it at `offset`.
std::string Patched(std::string file, size_t offset, std::string_view bytes);

std::string GgufString(std::string_view text);
std::string GgufArray(uint32_t type, uint64_t count, std::string_view elements);

struct GgufFile {
  struct Pair {
    std::string key;
    uint32_t type;
    std::string value;
  };
  struct Tensor {
    std::string name;
    uint32_t type;
    std::vector<uint64_t> shape;  // Row-major.
    std::string bytes;
    std::optional<uint64_t> offset;  // Claimed in place of the true one.
  };

  std::vector<Tensor> tensors;
  std::vector<Pair> metadata;
  uint32_t version = 3;
  std::optional<uint32_t> alignment;
  bool padded = false;  // Whether padding follows the last byte that matters.

  std::string Encode() const;
};

struct SbsFile {
  struct Blob {
    std::string key;
    std::string bytes;
  };

  std::vector<Blob> blobs;
  int version = 1;

  std::string Encode() const;
};

// `fields` are type, element_bytes, num_elements, rows, cols, scale and stride, or some of them.
std::string TocRecord(std::string_view name, std::string_view fields);

}  // namespace weightd::test
