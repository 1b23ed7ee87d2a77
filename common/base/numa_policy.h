// What `--numa` asks for, and lists of nodes or CPUs as people and the kernel write them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"

namespace weightd {

using NodeId = uint32_t;

// Rows of a matrix that lie on one node.
struct RowRange {
  uint64_t first_row = 0;
  uint64_t row_count = 0;
  NodeId node = 0;

  bool operator==(const RowRange&) const = default;
};

// Reads "0,2-3" as {0, 2, 3}: sorted, and with no number twice.
std::optional<std::vector<uint32_t>> ParseIdList(std::string_view text);
// The reverse, for a sorted list.
std::string FormatIdList(std::span<const uint32_t> ids);

struct NumaPolicy {
  enum class Kind : uint8_t { kNone, kBind, kInterleave, kSplit, kReplicate };

  Kind kind = Kind::kNone;
  std::vector<NodeId> nodes;  // Sorted. Empty for all that suit.

  bool is_none() const { return kind == Kind::kNone; }
  bool replicates() const { return kind == Kind::kReplicate; }
  bool operator==(const NumaPolicy&) const = default;
};

// "none" or nothing, "bind:N", or "interleave", "split" or "replicate" with an optional ":LIST".
Result<NumaPolicy> ParseNumaPolicy(std::string_view text);
std::string FormatNumaPolicy(const NumaPolicy& policy);

}  // namespace weightd
