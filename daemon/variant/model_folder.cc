#include "daemon/variant/model_folder.h"

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <map>

#include "common/formats/limits.h"
#include "common/formats/weight_name.h"
#include "daemon/memory/file_supply.h"
#include "daemon/variant/config.h"

namespace weightd::variant {
namespace {

namespace fs = std::filesystem;
using formats::SourceFile;

// Without a tag such as ".fp16", which an engine would have to be told, and which may be untrue.
std::string StemFor(const formats::Part& part) {
  const fs::path name = part.name;
  std::string stem = formats::ParseWeightName(name.filename().string()).family;
  stem.resize(std::min(stem.find('.'), stem.size()));
  if (stem == "open_clip_pytorch_model") stem = "open_clip_model";
  // Each of these has a loader of its own, and tensor names to suit.
  const bool special = stem == "diffusion_pytorch_model" || stem == "adapter_model" ||
                       stem == "consolidated" || stem == "open_clip_model";
  // A prefix is the folder of a pipeline's component.
  const fs::path component = part.prefix.empty() ? fs::path() : *name.begin();
  return (component / (special ? stem : "model")).generic_string();
}

std::string_view TorchNameOf(std::string_view dtype) {
  if (dtype == "F32") return "float32";
  return dtype == "F16" ? "float16" : "bfloat16";
}

bool DescribesWeights(const SourceFile& side, const formats::Checkpoint& variant) {
  return std::ranges::any_of(variant.files, [&](const SourceFile& file) {
    return fs::path(file.part.name).replace_filename("config.json") == side.part.name;
  });
}

Result<std::string> ReadConfig(const SourceFile& about, const os::File& file) {
  std::string text(std::min(about.identity.bytes, formats::kMaxSideFileBytes), '\0');
  text.resize(TRY(file.ReadAt(0, std::as_writable_bytes(std::span(text)))));
  return text;
}

void AddText(formats::Part part, std::string text, Blueprint& blueprint) {
  blueprint.checkpoint.side_files.push_back({std::move(part), {.bytes = text.size()}});
  blueprint.recipes.push_back({.head = std::move(text)});
}

void AddIndexes(Blueprint& blueprint) {
  struct Index {
    std::vector<const formats::Part*> shards;
    boost::json::object weight_map;
    uint64_t total_size = 0;
  };
  const formats::Checkpoint& variant = blueprint.checkpoint;
  std::map<std::string_view, Index> by_prefix;
  for (const SourceFile& file : variant.files) {
    by_prefix[file.part.prefix].shards.push_back(&file.part);
  }
  for (const formats::Tensor& tensor : variant.tensors) {
    const formats::Part& part = variant.files[tensor.file].part;
    Index& index = by_prefix[part.prefix];
    if (index.shards.size() == 1) continue;
    index.weight_map[tensor.name.substr(part.prefix.size())] =
        fs::path(part.name).filename().string();
    index.total_size += tensor.range.bytes;
  }
  for (auto& [prefix, index] : by_prefix) {
    if (index.shards.size() == 1) continue;
    const formats::Part& first = *index.shards.front();
    boost::json::object root;
    root["metadata"].emplace_object()["total_size"] = index.total_size;
    root["weight_map"] = std::move(index.weight_map);
    AddText({first.path, StemFor(first) + ".safetensors.index.json"},
            boost::json::serialize(root) + "\n", blueprint);
  }
}

}  // namespace

std::vector<SourceFile> NameWeightFiles(std::span<const SourceFile> sources,
                                        std::string_view extension) {
  std::vector<SourceFile> files;
  while (files.size() < sources.size()) {
    const std::span<const SourceFile> rest = sources.subspan(files.size());
    const formats::Part& first = rest.front().part;
    const auto others = std::ranges::find_if(
        rest, [&](const SourceFile& file) { return file.part.prefix != first.prefix; });
    const size_t count = others - rest.begin();
    for (size_t i = 0; i < count; ++i) {
      const std::string shard = count == 1 ? "" : fmt::format("-{:05}-of-{:05}", i + 1, count);
      files.push_back({{.path = rest[i].part.path,
                        .name = fmt::format("{}{}.{}", StemFor(first), shard, extension),
                        .prefix = first.prefix}});
    }
  }
  return files;
}

Status AddSideRecipes(const formats::OpenCheckpoint& source, const Options& options,
                      Blueprint& blueprint) {
  for (size_t i = 0; i < source.side_files.size(); ++i) {
    const SourceFile& side = source.checkpoint.side_files[i];
    if (formats::ParseWeightName(side.part.name).is_index) continue;
    if (!options.dtype.empty() && DescribesWeights(side, blueprint.checkpoint)) {
      const std::string path = memory::PathOf(side);
      const std::string text = TRY(ReadConfig(side, source.side_files[i]).About(path));
      AddText({side.part.path, side.part.name},
              TRY(SetConfigDtype(text, TorchNameOf(options.dtype)).About(path)), blueprint);
    } else {
      blueprint.checkpoint.side_files.push_back(side);
      blueprint.recipes.push_back({.copy_of = static_cast<uint32_t>(source.files.size() + i)});
    }
  }
  if (!options.pad_rows) AddIndexes(blueprint);
  return {};
}

}  // namespace weightd::variant
