#pragma once

#include <span>

#include "daemon/catalog/inventory.h"
#include "weightd/v1/service.pb.h"

namespace weightd::catalog {

// Compares each file that is served with the one of `sources` that it came from, and with the
// digest that the source's cache records. Blocks while it reads both. Fails only on cancellation.
Result<v1::Verification> Verify(const Content& content,
                                std::span<const formats::SourceFile> sources, memory::Job& job);

// The first fault, as an error.
Status RequireSound(const v1::Verification& verification);

}  // namespace weightd::catalog
