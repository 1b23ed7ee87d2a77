// Turns the tensors of a pickle into descriptors, and says which it could not serve as they are.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/result.h"
#include "common/formats/tensor.h"
#include "common/formats/torch/storage.h"
#include "common/formats/torch/value.h"

namespace weightd::formats::torch {

class Collector {
 public:
  explicit Collector(StorageLocator locate) : locate_(std::move(locate)) {}

  // `arguments` are those of _rebuild_tensor or _rebuild_tensor_v2, or of _v3 if `has_dtype`.
  Status AddTensor(std::string name, Value arguments, bool has_dtype);
  // A storage saved by itself, as a vector.
  Status AddStorage(std::string name, Value id);
  // `kind` is a plural such as "sparse tensors", and must outlive the collector.
  void LeaveOut(std::string name, std::string_view kind);

  // Makes the names unique. Fails if there is nothing to serve.
  Result<Contents> Finish() &&;

 private:
  // `offset` and the tensor's strides count elements of `type`.
  Status Add(Tensor tensor, const ElementType& type, Range storage, uint64_t offset, bool lazy);
  Status RenameDuplicates();

  StorageLocator locate_;
  Contents contents_;
  std::vector<std::string> opaque_names_;
  std::vector<std::string> opaque_types_;
  std::vector<std::string> lazy_names_;
  std::map<std::string_view, std::vector<std::string>> left_out_;
};

}  // namespace weightd::formats::torch
