// One tensor: from the daemon's description to the caller's, and from its layout to packed bytes.
#pragma once

#include <weightd/weightd.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "client/src/arena.h"
#include "client/src/messages.h"
#include "common/base/result.h"

namespace weightd::client {

// Refuses an entry unless every element that its shape and strides lead to lies inside its file.
Result<weightd_tensor> DescribeTensor(const TensorEntry& entry, std::span<const weightd_file> files,
                                      Arena& arena);

Status ReadPacked(const weightd_tensor& tensor, uint64_t offset, std::span<std::byte> buffer);

}  // namespace weightd::client
