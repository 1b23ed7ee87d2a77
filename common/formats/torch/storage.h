// Storages: the runs of bytes that tensors are views of, which lie outside the pickle.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "common/base/result.h"
#include "common/base/size.h"
#include "common/formats/torch/value.h"

namespace weightd::formats::torch {

struct ElementType {
  std::string_view torch_name;
  std::string_view dtype;  // Ours, or kOpaque.
  uint64_t bytes = 0;      // Zero if we have never heard of the type.
};

// From a global such as torch.FloatStorage or torch.float8_e5m2.
ElementType FindElementType(Value global);

// What a persistent id says.
struct StorageId {
  std::string_view key;
  ElementType type;
  uint64_t count = 0;  // Of elements.
  Value view;          // Legacy only: a key, an offset and a count within the storage.
};

// The legacy format has other persistent ids too, which stand for classes.
bool IsStorageId(Value value);
Result<StorageId> ReadStorageId(Value id);

// Finds the bytes of a key. The range lies within the file.
using StorageLocator = std::function<Result<Range>(std::string_view key)>;

struct Storage {
  ElementType type;
  uint64_t count = 0;
  Range range;
};

Result<Storage> ResolveStorage(Value id, const StorageLocator& locate);

}  // namespace weightd::formats::torch
