// Between the inventory and the messages that it is saved as.
#pragma once

#include <memory>
#include <string>

#include "daemon/catalog/inventory.h"
#include "daemon/state/folder.h"
#include "weightd/saved/saved.pb.h"

namespace weightd::catalog {

struct SavedInventory {
  saved::Catalog catalog;  // Without the boot and the store.
  state::Folder::Descriptors descriptors;
};

SavedInventory Encode(const Inventory& inventory);

// What a new copy's entry says about itself. The second step may block.
saved::Record BeginRecord(const Version& version, const Origin& origin);
std::string SealRecord(saved::Record record, const sources::Checkpoint& checkpoint);

// Placements are taken as they were, since pages are there already. The roots are today's.
Result<Origin> Decode(const saved::Model& message, const os::Topology& topology,
                      const ModelRoots& roots);
Result<NumaPlan> Decode(const saved::Placement& message, const os::Topology& topology);
Warmth Decode(const saved::Warmth& message);

}  // namespace weightd::catalog
