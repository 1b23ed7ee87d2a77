#pragma once

#include <cstddef>
#include <string>

#include "client/cli/views/strip.h"
#include "weightd/v1/service.pb.h"

namespace weightd::cli {

// The budget, the pressure, the models and their clients, with strips that fill `columns`.
std::string TopView(const v1::GetStatusResponse& status, size_t columns, Style style);

}  // namespace weightd::cli
