#pragma once

#include "daemon/service/config/check_depth.h"
#include "daemon/service/config/options.h"
#include "daemon/service/settings.h"

namespace weightd::service::config {

// Sets the daemon's three folders and `model_roots`. Creates nothing.
void ReadFolders(const Options& options, CheckDepth depth, Settings& settings);

}  // namespace weightd::service::config
