// Models whose weights lie in sub-folders: diffusers pipelines and sentence-transformers' modules.
// The tensors of each are named after its folder.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"
#include "common/sources/selection.h"

namespace weightd::sources {

// Adds the components that model_index.json lists, among the `names` in the selection's folder.
// Adds no weights if the folder is no pipeline, or has them only in an all-in-one file.
Status AddComponents(std::span<const std::string> names, std::string_view variant,
                     Selection& selection);

// The folders of the modules that modules.json lists, if there is one, and of those that they route
// to. An empty name is `folder` itself, unless that only routes.
Result<std::vector<std::string>> ListModules(const std::filesystem::path& folder);

// Adds the weights of those `modules` that lie in sub-folders.
Status AddModules(std::span<const std::string> modules, std::string_view variant,
                  Selection& selection);

}  // namespace weightd::sources
