// Groups the files of one folder into sets, each of which is a whole model.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/note.h"
#include "common/base/result.h"
#include "common/formats/weight_name.h"

namespace weightd::formats {

struct WeightSet {
  WeightName name;
  std::string label;               // The file that a user would name to get this set.
  std::string index;               // Empty when there is none.
  std::vector<std::string> files;  // Those present that their names or the index put in the set.
};

// Goes by the `names` in `folder`, and by what its indexes list.
std::vector<WeightSet> FindWeightSets(const std::filesystem::path& folder,
                                      std::span<const std::string> names);

// A `file` that the user named settles which numbering is meant, should the set hold two.
void KeepNumberingOf(const std::filesystem::path& folder, std::string_view file, WeightSet& set);

// The files to load for `set`, in order. The error names whatever is missing.
Result<std::vector<std::string>> ListShards(const std::filesystem::path& folder,
                                            const WeightSet& set, std::vector<Note>& notes);

}  // namespace weightd::formats
