// A report for programs: one record a run.
#pragma once

#include <string>

#include "client/probe/runs.h"

namespace weightd::probe {

// A heading and the latency runs, or for a model the bandwidth runs. What is unknown is empty.
std::string Csv(const Report& report);

// One line, with the names of the columns. As in protobuf's mapping, 64-bit numbers are strings
// and what is unknown is absent.
std::string Json(const Report& report);

}  // namespace weightd::probe
