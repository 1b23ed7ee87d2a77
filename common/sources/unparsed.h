// Models whose tensors we do not read: ONNX, CTranslate2 and OpenVINO. They are served by path.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"
#include "common/sources/selection.h"

namespace weightd::sources {

// Files of one format, relative to the model's folder.
struct UnparsedSet {
  std::string format;
  std::vector<std::string> files;
  std::vector<std::string> configured;  // Those of them that their engine's config names.
};

// Goes by the marks of the `names` in the sub-folder `within`, which is empty or ends in a slash.
std::vector<UnparsedSet> FindUnparsed(const std::filesystem::path& folder,
                                      const std::string& within,
                                      std::span<const std::string> names);

// Keeps of each graph the precision that `variant` names, or else the configured one, or else the
// plain one. Says whether it names any, by the format, a file's name or a tag.
bool PreferUnparsedVariant(std::string_view variant, UnparsedSet& set);

// Adds the files of `set`, and the external data of each ONNX graph among them.
Status AddUnparsed(const UnparsedSet& set, Selection& selection);

}  // namespace weightd::sources
