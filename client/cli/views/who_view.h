#pragma once

#include <string>

#include "weightd/v1/tools.pb.h"

namespace weightd::cli {

// A row for each process, their total, the leases that are not accounted for, and the notes.
std::string WhoView(const v1::ModelUsers& users);

}  // namespace weightd::cli
