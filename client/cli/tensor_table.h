#pragma once

#include <string>

#include "weightd/v1/model.pb.h"

namespace weightd::cli {

// One row for each tensor. There is a SCALE column only if some tensor has a scale.
std::string TensorTable(const google::protobuf::RepeatedPtrField<v1::Tensor>& tensors);

}  // namespace weightd::cli
