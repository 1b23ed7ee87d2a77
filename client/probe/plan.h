// Decides what to measure, from what was asked and what the host has. It touches nothing.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "client/probe/host.h"
#include "client/probe/request.h"
#include "common/base/note.h"

namespace weightd::probe {

// The memory to read.
struct Target {
  std::optional<NodeId> node;  // Nothing if it can be neither chosen nor known.
  os::PageType page_type = os::PageType::kSmall;

  bool operator==(const Target&) const = default;
};

struct Plan {
  std::vector<CpuGroup> groups;
  std::vector<Target> targets;  // There is at least one.
  Sizes ranges;
  Sizes strides;
  Order order = Order::kRandom;
  uint32_t repeat = 0;
  // The memory node nearest to the first group. An overview tries every range on that pair alone.
  std::optional<NodeId> home;
  std::vector<Note> notes;
};

// A target that cannot be had is left out with a note, unless that leaves none.
Result<Plan> MakePlan(const Request& request, const Host& host);

Note SkipNote(const Target& target, const Error& why);

}  // namespace weightd::probe
