#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "common/base/result.h"
#include "common/os/file.h"
#include "daemon/memory/job.h"
#include "daemon/memory/supply.h"

namespace weightd::memory {

struct Comparison {
  std::string sha256;                        // Of the served bytes, in hexadecimal.
  std::optional<Error> source_error;         // Why the source could not be read to its end.
  std::optional<uint64_t> first_difference;  // An offset; a difference in length counts.
};

// Hashes the first `bytes` of `served`, and compares them with `source` as its drive has it, which
// leaves nothing in the page cache. Fails only if `served` cannot be read, or on cancellation.
Result<Comparison> Compare(const os::File& served, uint64_t bytes,
                           const std::filesystem::path& source, Job& job);
// The same, with one of the files that `supply` makes.
Result<Comparison> Compare(const os::File& served, Supply& supply, uint32_t file, Job& job);

}  // namespace weightd::memory
