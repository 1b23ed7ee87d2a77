// Carries out a plan on the calling thread.
#pragma once

#include <cstdint>

#include "client/probe/plan.h"
#include "client/probe/runs.h"

namespace weightd::probe {

enum class Scope : uint8_t {
  kOverview,  // What the tables and charts show, and no more.
  kLatency,   // Every range and stride, from every group to every target.
  kAll,       // Those, and the bandwidth of each pair.
};

// A target that the kernel does not deliver is left out with a note, unless that leaves none.
Result<Report> Survey(const Plan& plan, Scope scope);

}  // namespace weightd::probe
