// Tells a file that was overwritten from one that was only touched, without reading all of it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "daemon/memory/image.h"

namespace weightd::memory {

using Fingerprints = std::vector<uint64_t>;  // One for each file.

// A hash of 64 blocks that are spread evenly over its first `bytes`. Blocks outside `cached` are
// read past the page cache, where they would keep a huge page from being made.
Result<uint64_t> Fingerprint(const os::File& file, uint64_t bytes, std::span<const Range> cached);

// Of its first `count` files. None where a mapped file cannot be overwritten.
Result<Fingerprints> Fingerprint(const Image& image, size_t count);

}  // namespace weightd::memory
