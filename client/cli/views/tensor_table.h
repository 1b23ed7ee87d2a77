#pragma once

#include <string>

#include "weightd/v1/model.pb.h"

namespace weightd::cli {

// One row for each tensor. There is a SCALE column only if some tensor has a scale, and a
// RESIDENT column only if residency was asked for.
std::string TensorTable(const google::protobuf::RepeatedPtrField<v1::Tensor>& tensors,
                        bool resident_estimated = false);

}  // namespace weightd::cli
