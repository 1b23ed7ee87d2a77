// What we know of libggml-base, whose headers an engine's user need not have.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

namespace weightd::preload {

struct GgmlBuffer;
struct GgmlBufferType;
struct GgmlContext;
struct GgmlGraph;

// struct ggml_tensor, as it has been since ggml was split into libraries.
struct GgmlTensor {
  int32_t type;
  GgmlBuffer* buffer;
  std::array<int64_t, 4> sizes;
  std::array<size_t, 4> strides;
  std::array<int32_t, 18> operation;
  std::array<GgmlTensor*, 10> sources;
  GgmlTensor* viewed;
  size_t view_offset;
  std::byte* data;
  std::array<char, 64> name;
  void* extra;  // In a repacked buffer, a static object that stands for the format.
};

inline constexpr int kWeightsUsage = 1;

// Only ggml writes to such a buffer, and what it writes is a function of what it is given.
inline bool IsRepackingType(std::string_view name) {
  return name == "CPU_REPACK" || name == "CPU_AARCH64" || name == "AMX";
}

// The real functions of one libggml-base. A process may have several.
struct Ggml {
  // The one that the code at `caller` would have called without us.
  static const Ggml& For(const void* caller);

  // Whether it has every function below, and lays `tensor` out as we do.
  bool IsKnown(const GgmlTensor& tensor) const;

  // Those that we stand in for.
  GgmlBuffer* (*allocate_tensors)(GgmlContext*, GgmlBufferType*);
  void* (*allocate)(size_t);
  void (*release)(void*, size_t);
  void (*set_usage)(GgmlBuffer*, int);
  void (*set)(GgmlTensor*, const void*, size_t, size_t);
  void (*fill_tensor)(GgmlTensor*, uint8_t, size_t, size_t);
  void (*fill_buffer)(GgmlBuffer*, uint8_t);
  bool (*reserve_graph)(void*, GgmlGraph*);
  bool (*allocate_graph)(void*, GgmlGraph*);

  GgmlTensor* (*first_tensor)(const GgmlContext*);
  GgmlTensor* (*next_tensor)(const GgmlContext*, GgmlTensor*);
  const char* (*name_of)(const GgmlTensor*);
  size_t (*bytes_of)(const GgmlTensor*);
  const char* (*name_of_type)(GgmlBufferType*);
  const char* (*name_of_buffer)(GgmlBuffer*);
  size_t (*bytes_of_buffer)(GgmlBuffer*);
  int (*count_nodes)(GgmlGraph*);
  GgmlTensor* (*node_at)(GgmlGraph*, int);
  bool is_whole;
};

// The running code of the library that an address lies in. Empty if it lies in none.
struct LibraryCode {
  static LibraryCode Of(const void* address);

  std::string digests;
  uintptr_t base = 0;
};

}  // namespace weightd::preload
