#include "common/sources/model_name.h"

#include "common/sources/hub_cache.h"
#include "common/sources/weight_name.h"

namespace weightd::sources {

namespace fs = std::filesystem;

// A snapshot in the Hugging Face cache is named by a hash, and its repository two folders up.
std::string NameOfFolder(const fs::path& folder) {
  const bool is_snapshot = folder.parent_path().filename() == "snapshots";
  return RepositoryOfFolder(is_snapshot ? folder.parent_path().parent_path() : fs::path())
      .value_or(folder.filename().string());
}

// "model.safetensors" says nothing about a model, but its folder does.
std::string NameOfFile(const fs::path& file) {
  const WeightName name = ParseWeightName(file.filename().string());
  return IsGeneric(name) || name.family.empty() ? NameOfFolder(file.parent_path()) : name.family;
}

}  // namespace weightd::sources
