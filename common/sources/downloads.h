// What downloaders leave while they work.
#pragma once

#include <filesystem>
#include <string_view>

#include "common/base/result.h"

namespace weightd::sources {

// Whether `name` is one that downloaders give to a file until it is complete.
bool IsUnfinished(std::string_view name);

// Downloaders set the full length first, so only a name gives their unfinished work away.
Status RequireFinishedDownload(const std::filesystem::path& file);

}  // namespace weightd::sources
