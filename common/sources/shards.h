// Groups the files of one folder into sets, each of which is a whole model.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/note.h"
#include "common/base/result.h"
#include "common/sources/weight_name.h"

namespace weightd::sources {

struct WeightSet {
  WeightName name;
  std::string label;               // The file that a user would name to get this set.
  std::string index;               // Empty when there is none.
  std::vector<std::string> files;  // Those present that their names or the index put in the set.
  bool by_rank = false;            // Each file is one rank of a parallel model.
};

// A path that a file gives, made plain. Fails unless it stays beneath that file's own folder.
Result<std::string> CheckedName(std::string_view given);

// Each tensor, and the file that the index says it is in.
using WeightMap = std::vector<std::pair<std::string, std::string>>;
Result<WeightMap> ReadIndex(const std::filesystem::path& path);

// Goes by the `names` in `folder`, and by what its indexes list.
std::vector<WeightSet> FindWeightSets(const std::filesystem::path& folder,
                                      std::span<const std::string> names);

// A `file` that the user named settles which numbering is meant, should the set hold two.
void KeepNumberingOf(const std::filesystem::path& folder, std::string_view file, WeightSet& set);

// The files to load for `set`, in order. The error names whatever is missing.
Result<std::vector<std::string>> ListShards(const std::filesystem::path& folder,
                                            const WeightSet& set, std::vector<Note>& notes);

}  // namespace weightd::sources
