// Things that are handed over in place of weights, each named with its remedy.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "common/base/result.h"

namespace weightd::formats {

// What a file that starts with `head` is, given that it is of no format that we read.
Error ExplainUnknownContent(std::string_view head, uint64_t file_bytes);

// Whether `name` is one that downloaders give to a file until it is complete.
bool IsUnfinished(std::string_view name);

// Downloaders set the full length first, so only a name gives their unfinished work away.
Status RequireFinishedDownload(const std::filesystem::path& file);

// Why a folder that holds `names` gave no weights.
Error ExplainFolderWithoutWeights(const std::filesystem::path& folder,
                                  std::span<const std::string> names);

}  // namespace weightd::formats
