// What to load and how. Pure functions over plain values.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "common/base/result.h"
#include "weightd/v1/model.pb.h"

namespace weightd::catalog {

// The last two leave out what loads under way have yet to fill.
struct Room {
  uint64_t budget_bytes = 0;
  uint64_t charged_bytes = 0;
  uint64_t memory_bytes = 0;  // Available on the host and in our cgroup, above the floor.
  uint64_t store_bytes = 0;
};

struct SourceFacts {
  uint64_t mapped_bytes = 0;
  uint64_t copied_bytes = 0;  // Side files included.
  bool remote = false;
  std::optional<std::string> unmappable_because;
  bool already_copied = false;
};

struct BackingChoice {
  v1::Backing backing;
  std::string reason;
};

Result<BackingChoice> ChooseBacking(v1::Backing requested, const SourceFacts& source,
                                    const Room& room);

// Gives kNoRoom, with the figures, unless `bytes` more fit.
Status Admit(v1::Backing backing, uint64_t bytes, const Room& room);

}  // namespace weightd::catalog
