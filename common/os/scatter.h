// Reads that put consecutive bytes of a file in many places.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "common/base/result.h"
#include "common/os/file.h"

namespace weightd::os {

// Fills `buffers` in turn, or as much of them as the file has, with a thousand to a system call.
// Returns the count of bytes.
Result<uint64_t> ReadScattered(const File& file, uint64_t offset,
                               std::span<const std::span<std::byte>> buffers);

}  // namespace weightd::os
