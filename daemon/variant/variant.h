// Copies that differ from their source: converted once, here, and then shared by every worker.
#pragma once

#include <memory>
#include <string>

#include "common/base/result.h"
#include "common/sources/checkpoint.h"
#include "daemon/memory/supply.h"

namespace weightd::variant {

// The fields mean what those of weightd.v1.LoadRequest do.
struct Options {
  std::string dtype;  // "F32", "F16" or "BF16"; empty to keep each tensor's own.
  bool pad_rows = false;
  bool repack = false;
  bool narrow_all = false;

  bool any() const { return !dtype.empty() || pad_rows || repack; }
  bool operator==(const Options&) const = default;
};

// Takes "f32", "f16" or "bf16" in any case, torch's names for them, or nothing.
Result<std::string> ParseDtype(std::string_view text);

// As flags: "--dtype bf16 --pad-rows".
std::string Describe(const Options& options);

// Lays the variant out, reading no weights. Refuses by name a combination that makes no sense. The
// same source and options always give the same bytes, and Read may be called again for any extent.
Result<std::unique_ptr<memory::Supply>> Plan(sources::OpenCheckpoint source,
                                             const Options& options);

}  // namespace weightd::variant
