#pragma once

#include "daemon/catalog/inventory.h"
#include "weightd/v1/service.pb.h"

namespace weightd::catalog {

// Compares each file that is served with the one that it came from, and with the digest that the
// source's cache records. Blocks while it reads both. A difference is a result, and not an error.
Result<v1::Verification> Verify(const Content& content, const Origin& origin, memory::Job& job);

// The first fault, as an error.
Status RequireSound(const v1::Verification& verification);

}  // namespace weightd::catalog
