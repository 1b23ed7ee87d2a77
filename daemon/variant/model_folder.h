// The names and side files by which engines recognise a model.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"
#include "common/sources/checkpoint.h"
#include "daemon/variant/blueprint.h"

namespace weightd::variant {

// Of the config.json that describes those weights, if there is one.
std::string ConfigNameFor(const sources::Part& weights);
Result<std::string> ReadConfig(const sources::SourceFile& config);

// One for each of the source's, with no size yet. Unless a config names it, it gets the name that
// an engine looks for first.
std::vector<sources::SourceFile> NameWeightFiles(const sources::OpenCheckpoint& source,
                                                 std::string_view extension);

// Keeps the source's side files, with the new dtype in configs, and with new indexes for old.
Status AddSideRecipes(const sources::OpenCheckpoint& source, const Options& options,
                      Blueprint& blueprint);

}  // namespace weightd::variant
