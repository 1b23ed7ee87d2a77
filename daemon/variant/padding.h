// The layout of --pad-rows. Rows that are a power of two apart compete for the same few sets of a
// cache; an odd number of cache lines apart, they take every set in turn.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "common/base/result.h"
#include "common/sources/checkpoint.h"
#include "daemon/variant/blueprint.h"

namespace weightd::variant {

inline constexpr std::string_view kPaddedFormat = "padded";

// Takes the packed tensors of one file, with a transfer in `recipe` for each, and places both.
void LayOutPadded(std::span<formats::Tensor> tensors, Recipe& recipe);

// Appends the blobs of an .sbs file that are not tensors, and updates the metadata that finds them.
void CarryBlobs(const sources::Checkpoint& source, sources::Checkpoint& variant, uint32_t file,
                Recipe& recipe);

uint64_t PaddedFileBytes(const Recipe& recipe);

// Adds the notes. Fails if there was nothing to pad.
Status ExplainPadding(sources::Checkpoint& variant);

}  // namespace weightd::variant
