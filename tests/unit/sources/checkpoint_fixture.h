// A real folder to fill with models and open.
#pragma once

#include "common/sources/checkpoint.h"
#include "tests/unit/support/files.h"
#include "tests/unit/support/results.h"
#include "tests/unit/support/safetensors.h"

namespace weightd::test {

namespace fs = std::filesystem;
using sources::Checkpoint;
using Names = std::vector<std::string>;

inline const std::string kIndex = "model.safetensors.index.json";
inline const Names kShards = {"model-00001-of-00002.safetensors",
                              "model-00002-of-00002.safetensors"};

inline Names NamesOf(const std::vector<sources::SourceFile>& files) {
  Names names;
  for (const sources::SourceFile& file : files) names.push_back(file.part.name);
  return names;
}

inline Names Topics(const Checkpoint& checkpoint) {
  Names topics;
  for (const Note& note : checkpoint.notes) topics.push_back(note.topic);
  return topics;
}

inline std::string IndexOf(const Names& files) {
  std::string map;
  for (const std::string& file : files) map += fmt::format(R"(,"in {0}":"{0}")", file);
  return R"({"metadata":{"total_size":1},"weight_map":{)" + map.substr(1) + "}}";
}

class CheckpointTest : public testing::Test {
 protected:
  // Each file gets one tensor, named like the file. No index here has those names right.
  void Add(const Names& files) {
    for (const std::string& file : files) folder_.Write(file, Safetensors({{file}}));
  }
  void AddIndexed(const std::string& index, const Names& files) {
    Add(files);
    folder_.Write(index, IndexOf(files));
  }

  Result<Checkpoint> Open(std::string_view name = "", const std::string& variant = "") {
    return TRY(sources::Open({.location = (folder_ / name).string(), .variant = variant}))
        .checkpoint;
  }
  Names Chosen(std::string_view name = "", const std::string& variant = "") {
    return NamesOf(Must(Open(name, variant)).files);
  }

  TempFolder folder_;
};

}  // namespace weightd::test
