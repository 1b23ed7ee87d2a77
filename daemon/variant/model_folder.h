// The names and side files by which engines recognise a model.
#pragma once

#include <span>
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

// One for each of `originals`, with no size yet. Unless it is to keep its name, it gets the one
// that an engine looks for first.
std::vector<sources::SourceFile> NameWeightFiles(std::span<const sources::SourceFile> originals,
                                                 std::string_view extension, bool keep_names);

// Keeps the source's side files, with the new dtype in configs, and with new indexes for old.
Status AddSideRecipes(const sources::OpenCheckpoint& source, const Options& options,
                      Blueprint& blueprint);

}  // namespace weightd::variant
