// Who may have a name, and what a client that gives one may be served. Pure functions.
#pragma once

#include "daemon/model/inventory.h"

namespace weightd::core {

struct Naming {
  std::string name;
  bool binds = true;  // Otherwise the model that has the name will do.
};

// For a load that has joined its version.
Result<Naming> ChooseName(const Inventory& inventory, const PendingLoad& load);

// A client may replace only what a client published, and a member only what is a member's.
Status RequireReplaceable(const std::string& name, const Origin& holder, const Standing& standing);

Result<variant::Options> VariantOf(const LoadRequest& request);

// Serving other numbers than were asked for would go unnoticed, unlike another backing.
Status RequireVariant(const Model& model, const AttachRequest& request);

}  // namespace weightd::core
