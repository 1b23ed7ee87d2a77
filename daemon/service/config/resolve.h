#pragma once

#include "daemon/service/config/models.h"
#include "daemon/service/settings.h"

namespace weightd::service::config {

// Works out all settings from the `config_file`, `flags` and `total_memory` of `given`. An error
// has a line for each fault. Nothing is created or changed.
Result<Settings> Resolve(const Settings& given, CheckDepth depth);

}  // namespace weightd::service::config
