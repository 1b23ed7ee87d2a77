// The JSON files that stand beside weights, such as indexes and manifests.
#pragma once

#include <boost/json/value.hpp>
#include <filesystem>
#include <string_view>

#include "common/base/result.h"

namespace weightd::sources {

Result<boost::json::value> ReadJson(const std::filesystem::path& path);
Result<boost::json::object> ReadJsonObject(const std::filesystem::path& path);

// Empty unless `object` is an object that has a string under `key`.
std::string_view TextOf(const boost::json::value& object, std::string_view key);

}  // namespace weightd::sources
