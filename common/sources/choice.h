// Picks one among the sets of weights in a folder, as an engine or --variant would.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"
#include "common/sources/selection.h"
#include "common/sources/shards.h"

namespace weightd::sources {

// By its first bytes.
bool HasKnownFormat(const std::filesystem::path& path);

// The sets among the `names` in `folder` that are not a trainer's state. Opens only indexes.
std::vector<WeightSet> FindModelsByName(const std::filesystem::path& folder,
                                        std::span<const std::string> names);

// As FindModelsByName, but goes by content if no name looks like weights.
std::vector<WeightSet> FindModels(const std::filesystem::path& folder,
                                  std::span<const std::string> names);

std::vector<std::string> Labels(std::span<const WeightSet> sets);

// Whether `file` is the index or one of the files of `set`.
bool Holds(const WeightSet& set, std::string_view file);

// Keeps the sets that `variant` names by file or by tag, if it names any; says whether it did.
bool PreferVariant(const std::filesystem::path& folder, std::string_view variant,
                   std::vector<WeightSet>& sets);

Error NoSuchVariant(const std::filesystem::path& folder, std::string_view variant,
                    std::span<const std::string> labels);

// The one of `sets` that an engine would load. A note names the rest of the labels in `all`.
Result<WeightSet> Choose(const std::filesystem::path& folder, std::vector<WeightSet> sets,
                         std::span<const std::string> all, std::vector<Note>& notes);

// Adds the files of `set`, which belongs to a pipeline's `component` unless that is empty.
Status AddSet(const std::filesystem::path& component, const WeightSet& set, Selection& selection);

// Adds what `transformers_weights` names in the config.json of `component`; says whether it did.
Result<bool> AddNamedByConfig(const std::filesystem::path& component, Selection& selection);

}  // namespace weightd::sources
