#pragma once

#include "common/base/result.h"
#include "common/formats/tensor.h"
#include "common/formats/torch/storage.h"
#include "common/formats/torch/value.h"

namespace weightd::formats::torch {

// Every tensor that `root` leads to, named by the keys and positions on the way, joined with dots.
Result<Contents> FindTensors(Value root, StorageLocator locate);

}  // namespace weightd::formats::torch
