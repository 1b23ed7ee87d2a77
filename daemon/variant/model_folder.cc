#include "daemon/variant/model_folder.h"

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <map>
#include <set>
#include <span>

#include "common/formats/limits.h"
#include "common/sources/weight_name.h"
#include "daemon/memory/file_supply.h"
#include "daemon/variant/config.h"

namespace weightd::variant {
namespace {

namespace fs = std::filesystem;
using sources::SourceFile;

// A component's prefix is its folder. That of a rank's file, or of a projector, is not.
fs::path ComponentOf(const sources::Part& part) {
  return fs::path(part.name.starts_with(part.prefix) ? part.prefix : part.name).parent_path();
}

// Without a tag such as ".fp16", which an engine would have to be told, and which may be untrue.
std::string UsualStemFor(const sources::Part& part) {
  fs::path name = part.name;
  if (!part.name.starts_with(part.prefix)) return name.replace_extension().generic_string();
  std::string stem = sources::ParseWeightName(name.filename().string()).family;
  stem.resize(std::min(stem.find('.'), stem.size()));
  if (stem == "open_clip_pytorch_model") stem = "open_clip_model";
  // Each of these has a loader of its own, and tensor names to suit.
  const bool special = stem == "diffusion_pytorch_model" || stem == "adapter_model" ||
                       stem == "consolidated" || stem == "open_clip_model";
  return (ComponentOf(part) / (special ? stem : "model")).generic_string();
}

// Other weights in the folder may have the usual name.
std::string StemFor(const sources::Part& part, std::span<const SourceFile> side_files) {
  std::string usual = UsualStemFor(part);
  const bool is_taken = std::ranges::any_of(side_files, [&](const SourceFile& side) {
    const sources::WeightName name = sources::ParseWeightName(side.part.name);
    return name.family == usual && name.extension == ".safetensors" && side.part.name != part.index;
  });
  return is_taken ? sources::ParseWeightName(part.name).family : usual;
}

std::string_view TorchNameOf(std::string_view dtype) {
  if (dtype == "F32") return "float32";
  return dtype == "F16" ? "float16" : "bfloat16";
}

bool DescribesWeights(const SourceFile& side, const sources::Checkpoint& variant) {
  return side.part.name.ends_with("config.json") &&
         std::ranges::any_of(variant.files, [&](const SourceFile& file) {
           return ConfigNameFor(file.part) == side.part.name;
         });
}

void AddText(sources::Part part, std::string text, Blueprint& blueprint) {
  blueprint.checkpoint.side_files.push_back({std::move(part), {.bytes = text.size()}});
  blueprint.recipes.push_back({.head = std::move(text)});
}

void AddIndexes(Blueprint& blueprint) {
  struct Index {
    const sources::Part* shard = nullptr;
    boost::json::object weight_map;
    uint64_t total_size = 0;
  };
  const sources::Checkpoint& variant = blueprint.checkpoint;
  std::map<std::string_view, Index> by_prefix;
  for (const SourceFile& file : variant.files) {
    if (!file.part.index.empty()) by_prefix[file.part.prefix].shard = &file.part;
  }
  for (const formats::Tensor& tensor : variant.tensors) {
    const sources::Part& part = variant.files[tensor.file].part;
    if (part.index.empty()) continue;
    Index& index = by_prefix[part.prefix];
    index.weight_map[tensor.name.substr(part.prefix.size())] =
        fs::path(part.name).lexically_relative(fs::path(part.index).parent_path()).generic_string();
    index.total_size += tensor.range.bytes;
  }
  for (auto& [prefix, index] : by_prefix) {
    boost::json::object root;
    root["metadata"].emplace_object()["total_size"] = index.total_size;
    root["weight_map"] = std::move(index.weight_map);
    AddText({index.shard->path, index.shard->index}, boost::json::serialize(root) + "\n",
            blueprint);
  }
}

}  // namespace

std::string ConfigNameFor(const sources::Part& weights) {
  return (ComponentOf(weights) / "config.json").generic_string();
}

Result<std::string> ReadConfig(const SourceFile& config) {
  const os::File file = TRY(config.OpenUnchanged());
  std::string text(std::min(config.identity.bytes, formats::kMaxHeaderBytes), '\0');
  text.resize(
      TRY(file.ReadAt(0, std::as_writable_bytes(std::span(text))).About(memory::PathOf(config))));
  return text;
}

std::vector<SourceFile> NameWeightFiles(const sources::OpenCheckpoint& source,
                                        std::string_view extension) {
  const std::span<const SourceFile> originals = source.checkpoint.files;
  std::vector<SourceFile> files;
  while (files.size() < originals.size()) {
    const std::span<const SourceFile> rest = originals.subspan(files.size());
    const sources::Part& first = rest.front().part;
    if (source.named_by_config.contains(first.prefix) && first.name.ends_with(extension)) {
      files.push_back({first});
      files.back().part.sha256.clear();
      continue;
    }
    const auto others = std::ranges::find_if(
        rest, [&](const SourceFile& file) { return file.part.prefix != first.prefix; });
    const size_t count = others - rest.begin();
    const std::string stem = StemFor(first, source.checkpoint.side_files);
    for (size_t i = 0; i < count; ++i) {
      const std::string shard = count == 1 ? "" : fmt::format("-{:05}-of-{:05}", i + 1, count);
      files.push_back({{.path = rest[i].part.path,
                        .name = fmt::format("{}{}.{}", stem, shard, extension),
                        .prefix = first.prefix,
                        .index = count == 1 ? "" : stem + ".safetensors.index.json"}});
    }
  }
  return files;
}

Status AddSideRecipes(const sources::OpenCheckpoint& source, const Options& options,
                      Blueprint& blueprint) {
  std::set<std::string_view> old_indexes;
  for (const SourceFile& file : source.checkpoint.files) old_indexes.insert(file.part.index);
  for (size_t i = 0; i < source.checkpoint.side_files.size(); ++i) {
    const SourceFile& side = source.checkpoint.side_files[i];
    if (old_indexes.contains(side.part.name)) continue;
    if (!options.dtype.empty() && DescribesWeights(side, blueprint.checkpoint)) {
      const std::string path = memory::PathOf(side);
      const std::string text = TRY(ReadConfig(side));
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
