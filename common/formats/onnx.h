// ONNX graphs, as far as it takes to find the files that hold their weights.
#pragma once

#include <set>
#include <string>

#include "common/base/result.h"
#include "common/formats/reader.h"

namespace weightd::formats {

struct ExternalData {
  std::set<std::string> locations;  // As the graph spells them, relative to its own folder.
  bool complete = true;             // False if some of the file made no sense.
};

// Skips the weights that lie in the graph. Fails if `file` is no graph at all, or is cut short.
Result<ExternalData> FindExternalData(const Reader& file);

}  // namespace weightd::formats
