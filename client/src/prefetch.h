// Telling the daemon which bytes are about to be used.
#pragma once

#include <cstdint>
#include <span>

#include "client/src/attachment.h"
#include "common/base/result.h"

namespace weightd::client {

// As weightd_prefetch. No entry of `names` is null.
Status Prefetch(const Attachment& model, std::span<const char* const> names, uint32_t flags);

}  // namespace weightd::client
