#include "client/cli/weights/weight_paths.h"

#include <string>

namespace weightd::cli {

std::vector<std::filesystem::path> WeightPaths(const v1::Model& model,
                                               const v1::GetMetadataResponse& metadata) {
  std::vector<std::string> entries = {model.path()};
  for (const v1::Replica& replica : model.replicas()) entries.push_back(replica.path());
  std::vector<std::filesystem::path> paths;
  for (const std::filesystem::path entry : entries) {
    std::error_code ignored;
    const bool is_folder = std::filesystem::is_directory(entry, ignored);
    for (const v1::File& file : metadata.files()) {
      paths.push_back((is_folder ? entry : entry.parent_path()) / file.name());
    }
  }
  return paths;
}

}  // namespace weightd::cli
