// Status in two steps: what the catalog knows, on its thread; then what only the kernel does.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "daemon/catalog/inventory.h"
#include "daemon/catalog/loader.h"
#include "weightd/v1/service.pb.h"

namespace weightd::catalog {

struct StatusDraft {
  v1::GetStatusResponse response;
  std::vector<std::shared_ptr<const Content>> contents;  // Of its models, then of its retired.
};

// For the model or load called `name`, or for all if that is empty.
Result<StatusDraft> DraftStatus(const Inventory& inventory, const Loader& loader,
                                std::string_view name);

// May block.
v1::GetStatusResponse CompleteStatus(StatusDraft& draft);

}  // namespace weightd::catalog
