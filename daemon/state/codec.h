// Between the inventory and the messages that it is saved as.
#pragma once

#include "daemon/model/inventory.h"
#include "daemon/state/folder.h"
#include "weightd/saved/saved.pb.h"

namespace weightd::state {

// The inventory as of one moment. Taking it is quick, and any thread may finish it.
class Snapshot {
 public:
  explicit Snapshot(const core::Inventory& inventory);

  // Without the boot and the store.
  saved::Catalog Finish() &&;
  const Folder::Descriptors& descriptors() const { return descriptors_; }

 private:
  saved::Catalog catalog_;
  std::vector<core::OriginPtr> origins_;  // One for each model.
  Folder::Descriptors descriptors_;
};

// Placements are taken as they were, since pages are there already. The roots are today's.
Result<core::Origin> Decode(const saved::Model& message, const os::Topology& topology,
                            const core::ModelRoots& roots);
Result<core::NumaPlan> Decode(const saved::Placement& message, const os::Topology& topology);
core::Warmth Decode(const saved::Warmth& message);

}  // namespace weightd::state
