#pragma once

#include "daemon/catalog/events.h"
#include "daemon/catalog/inventory.h"
#include "daemon/catalog/scheduler.h"
#include "daemon/memory/store.h"

namespace weightd::catalog {

// What the parts of the catalog share.
struct Context {
  Scheduler& scheduler;
  memory::Store& store;
  const Limits limits;
  Inventory inventory;
  Events events;
};

}  // namespace weightd::catalog
