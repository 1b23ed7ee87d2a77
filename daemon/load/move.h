#pragma once

#include "daemon/async/await.h"
#include "daemon/memory/migration.h"
#include "daemon/model/inventory.h"

namespace weightd::core {

struct Moved {
  NumaPlan plan;
  memory::MoveTally tally;
  uint64_t lost_huge_bytes = 0;  // If enough to matter.
};

// Gives a version another NUMA policy while it is served, and the models called `names` with it.
// A refusal changes nothing. Once pages have begun to move, the policy stays in force.
Async<Moved> Move(Task& task, Inventory& inventory, VersionPtr version, NumaPlan plan,
                  std::vector<std::string> names);

// The same for models that hold no memory.
Moved MoveEvicted(Inventory& inventory, const NumaPlan& plan, std::span<const std::string> names);

}  // namespace weightd::core
