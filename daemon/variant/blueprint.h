// Where each byte of a variant comes from.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "common/sources/checkpoint.h"
#include "daemon/variant/transfer.h"
#include "daemon/variant/variant.h"

namespace weightd::variant {

struct Recipe {
  std::string head;                 // The first bytes: a header, or all of a new side file.
  std::vector<Transfer> transfers;  // In the order of their offsets.
  bool has_gaps = false;            // Which hold zeros.
  std::optional<uint32_t> copy_of;  // In place of all that: a file of the source, unchanged.
};

struct Blueprint {
  sources::Checkpoint checkpoint;
  std::vector<Recipe> recipes;  // For the weight files, and then the side files.
};

// Each weight file of the source gives one of the variant, and tensors keep their order.
Result<Blueprint> DrawBlueprint(const sources::OpenCheckpoint& source, const Options& options);

}  // namespace weightd::variant
