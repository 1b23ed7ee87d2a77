#pragma once

#include <string>

#include "weightd/v1/service.pb.h"

namespace weightd::server {

// In Prometheus's text format. docs/reference/metrics.md lists the names, which never change.
std::string RenderMetrics(const v1::GetStatusResponse& status);

}  // namespace weightd::server
