// The names and side files by which engines recognise a model.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "common/base/result.h"
#include "common/formats/checkpoint.h"
#include "daemon/variant/blueprint.h"

namespace weightd::variant {

// One for each of `sources`, with the name that an engine looks for first, and no size yet.
std::vector<formats::SourceFile> NameWeightFiles(std::span<const formats::SourceFile> sources,
                                                 std::string_view extension);

// Keeps the source's side files, with the new dtype in configs, and with new indexes for old.
Status AddSideRecipes(const formats::OpenCheckpoint& source, const Options& options,
                      Blueprint& blueprint);

}  // namespace weightd::variant
