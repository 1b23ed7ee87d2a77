// Decides which files a path stands for, as the engine that it was made for would.
#pragma once

#include <filesystem>
#include <string_view>

#include "common/base/result.h"
#include "common/sources/selection.h"

namespace weightd::sources {

// A model folder or a diffusers pipeline. `variant` picks among several sets of weights.
Result<Selection> SelectInFolder(const std::filesystem::path& folder, std::string_view variant);

// One file. A shard or an index stands for its whole set, and an ONNX graph brings its data.
Result<Selection> SelectFromFile(const std::filesystem::path& file);

// Exactly this file.
Selection SelectAlone(const std::filesystem::path& file);

}  // namespace weightd::sources
