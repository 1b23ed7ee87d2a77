// A diffusers pipeline: model_index.json, and a sub-folder for each component.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "common/base/result.h"
#include "common/formats/selection.h"

namespace weightd::formats {

// Adds the components among the `names` in the selection's folder. Adds no weights if the folder
// is no pipeline, or has them only in an all-in-one file.
Status AddComponents(std::span<const std::string> names, std::string_view variant,
                     Selection& selection);

}  // namespace weightd::formats
