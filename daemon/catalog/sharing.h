// Which version a load can share, given that a version has one NUMA placement.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "daemon/catalog/inventory.h"

namespace weightd::catalog {

// Somebody else who asked for a version's placement.
struct Placer {
  std::string name;
  NumaPolicy policy;
};

struct Wish {
  std::string_view content_id;
  const NumaPolicy& numa;
  bool any_replicas;  // An attach that names no policy takes whatever is warm.
  bool yields;        // A model that is warmed again takes a mapped file as it is now placed.
  std::function<std::optional<Placer>(const Version&)> other_placer;
};

// Null if a new version must be made. One that is found may have another policy, but then nobody
// else minds that changing. A mapped file cannot be in two places, so that is a conflict.
Result<std::shared_ptr<Version>> FindShareable(const Inventory& inventory, const Wish& wish);

// The content's own id, unless another placement of it has that.
std::string NewVersionId(const Inventory& inventory, const std::string& content_id);

}  // namespace weightd::catalog
