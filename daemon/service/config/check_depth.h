#pragma once

#include <cstdint>

namespace weightd::service::config {

// Only a check looks at sources and roots. One of them may be on a server that is down, which must
// not hold up a start or a reload.
enum class CheckDepth : uint8_t { kText, kFiles };

}  // namespace weightd::service::config
