// The JSON files that stand beside weights, such as indexes and manifests.
#pragma once

#include <boost/json/value.hpp>
#include <filesystem>
#include <string_view>

#include "common/base/result.h"

namespace weightd::formats {

// Accepts a byte order mark, and the UTF-16 that Windows tools save.
Result<boost::json::object> ReadJsonObject(const std::filesystem::path& path);

}  // namespace weightd::formats
