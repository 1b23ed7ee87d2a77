#include "common/formats/folder.h"

#include <algorithm>
#include <array>

#include "common/base/text.h"
#include "common/formats/detect.h"
#include "common/formats/hub_cache.h"
#include "common/formats/limits.h"
#include "common/formats/mistakes.h"
#include "common/formats/shards.h"
#include "common/formats/side_files.h"
#include "common/os/folder.h"

namespace weightd::formats {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;
using Sets = std::vector<WeightSet>;

// The names that transformers and diffusers look for, in their order.
constexpr std::array<std::string_view, 4> kEngineNames = {
    "model.safetensors", "diffusion_pytorch_model.safetensors", "pytorch_model.bin",
    "diffusion_pytorch_model.bin"};

Result<Names> List(const fs::path& folder) {
  return os::ListFolder(folder).About(Printable(folder.string()));
}

bool HasKnownFormat(const fs::path& path) {
  const Result<os::File> file = os::File::Open(path);
  const Result<os::FileIdentity> identity = file.ok() ? file->Identity() : file.error();
  if (!identity.ok()) return false;
  file->DisableReadahead();
  return DetectFormat(Reader(*file, identity->bytes)).ok();
}

Names Labels(const Sets& sets) {
  Names labels;
  for (const WeightSet& set : sets) labels.push_back(set.label);
  return labels;
}

// Keeps the sets that satisfy `wanted`, if any does; says whether one did.
template <typename Predicate>
bool Prefer(Sets& sets, Predicate wanted) {
  if (std::ranges::none_of(sets, wanted)) return false;
  std::erase_if(sets, [&](const WeightSet& set) { return !wanted(set); });
  return true;
}

// "fp16" is a tag of "model.fp16", and "q4_k_m" one of "llama-Q4_K_M", but "q4_k" is not.
bool HasTag(const WeightSet& set, std::string_view tag) {
  std::string words = "." + Lowercase(set.name.family) + set.name.extension + ".";
  std::string wanted = "." + Lowercase(tag) + ".";
  std::ranges::replace(words, '-', '.');
  std::ranges::replace(wanted, '-', '.');
  return words.find(wanted) != std::string::npos;
}

bool PreferVariant(Sets& sets, std::string_view variant) {
  return Prefer(sets,
                [&](const WeightSet& set) {
                  return set.label == variant || std::ranges::count(set.files, variant) != 0;
                }) ||
         Prefer(sets, [&](const WeightSet& set) { return HasTag(set, variant); });
}

void PreferWhatEnginesLoad(Sets& sets) {
  Prefer(sets, [](const WeightSet& set) { return !set.files.empty(); });
  Prefer(sets, [](const WeightSet& set) { return !set.name.family.starts_with("adapter_model"); });
  Prefer(sets, [](const WeightSet& set) { return !HasTag(set, "mmproj"); });

  const auto named = [&](std::string_view tag) {
    return std::ranges::any_of(kEngineNames, [&](std::string_view name) {
      const WeightName wanted = ParseWeightName(name);
      return Prefer(sets, [&](const WeightSet& set) {
        return set.name.extension == wanted.extension &&
               MatchesGlob(wanted.family + std::string(tag), set.name.family);
      });
    });
  };
  if (!named("")) named(".*");

  // What is left may still be one model twice: in two formats, or both whole and in shards.
  const WeightName first = sets.front().name;
  if (std::ranges::any_of(sets,
                          [&](const WeightSet& s) { return s.name.family != first.family; })) {
    return;
  }
  const auto is_gguf = [](const WeightSet& set) { return set.name.extension == ".gguf"; };
  if (std::ranges::none_of(sets, is_gguf)) {
    Prefer(sets, [](const WeightSet& set) { return set.name.extension == ".safetensors"; });
  }
  if (sets.size() == 2 && sets[0].name.SameSetAs(sets[1].name)) sets.pop_back();
}

Result<WeightSet> Choose(const fs::path& folder, Sets sets, std::vector<Note>& notes,
                         const Names& all) {
  PreferWhatEnginesLoad(sets);
  if (sets.size() > 1) {  // Many things that are not weights end in ".bin".
    Prefer(sets, [&](const WeightSet& set) {
      return set.name.extension != ".bin" || !set.index.empty() ||
             HasKnownFormat(folder / set.label);
    });
  }
  if (sets.size() > 1) {
    return Fail(Code::kInvalid,
                "{}: it holds several models: {}; name one of those files, or pick it with "
                "--variant",
                Printable(folder.string()), ListOf(Labels(sets), 40));
  }
  Names others = all;
  std::erase(others, sets.front().label);
  if (!others.empty()) {
    notes.push_back({"choice", fmt::format("in {}, chose {} over {}; --variant picks another",
                                           Quoted(folder.filename().string()),
                                           Quoted(sets.front().label), ListOf(others))});
  }
  return std::move(sets.front());
}

Status AddSet(const fs::path& within, const WeightSet& set, Selection& selection) {
  const fs::path folder = within.empty() ? selection.folder : selection.folder / within;
  const std::string prefix = within.empty() ? "" : ToUtf8(within.string()) + "/";
  for (const std::string& file : TRY(ListShards(folder, set, selection.notes))) {
    selection.weights.push_back({folder / file, (within / file).generic_string(), prefix});
  }
  if (!set.index.empty()) {
    selection.side_files.push_back({folder / set.index, (within / set.index).generic_string()});
  }
  return {};
}

Sets FindModels(const fs::path& folder, const Names& names) {
  Sets sets = FindWeightSets(folder, names);
  std::erase_if(sets, [](const WeightSet& set) { return IsTrainerState(set.name); });
  if (!sets.empty() || names.size() > kMaxFiles) return sets;
  for (const std::string& file : names) {  // No name looks like weights, so go by content.
    const WeightName name = ParseWeightName(file);
    if (file.starts_with('.') || IsTrainerState(name) || name.extension == ".zip") continue;
    if (RequireFinishedDownload(folder / file).ok() && HasKnownFormat(folder / file)) {
      sets.push_back({.name = name, .label = file, .files = {file}});
    }
  }
  return sets;
}

Error NoSuchVariant(const fs::path& folder, std::string_view variant, const Names& labels) {
  return Fail(Code::kNotFound, "{}: no weights match the variant {}; it holds {}",
              Printable(folder.string()), Quoted(variant), ListOf(labels, 40));
}

Status AddModel(const Names& names, std::string_view variant, Selection& selection) {
  Sets sets = FindModels(selection.folder, names);
  if (sets.empty()) return {};
  const Names all = Labels(sets);
  if (!variant.empty() && !PreferVariant(sets, variant)) {
    return NoSuchVariant(selection.folder, variant, all);
  }
  return AddSet({}, TRY(Choose(selection.folder, sets, selection.notes, all)), selection);
}

// As in diffusers, a component that lacks the variant gives its plain weights.
Status AddComponents(const Names& names, std::string_view variant, Selection& selection) {
  bool variant_found = variant.empty();
  Names seen;
  for (const std::string& component : names) {
    const fs::path folder = selection.folder / component;
    std::error_code ignored;
    if (component.starts_with('.') || !fs::is_directory(folder, ignored)) continue;
    const Names inside = TRY(List(folder));
    AddSideFiles(component, inside, selection);
    Sets sets = FindModels(folder, inside);
    if (sets.empty()) continue;
    const Names all = Labels(sets);
    seen.insert(seen.end(), all.begin(), all.end());
    if (!variant.empty() && PreferVariant(sets, variant)) variant_found = true;
    TRY(AddSet(component, TRY(Choose(folder, sets, selection.notes, all)), selection));
  }
  if (!variant_found) return NoSuchVariant(selection.folder, variant, seen);
  return {};
}

// A snapshot in the Hugging Face cache is named by a hash, and its repository two folders up.
std::string NameOfFolder(const fs::path& folder) {
  const bool is_snapshot = folder.parent_path().filename() == "snapshots";
  return RepositoryOfFolder(is_snapshot ? folder.parent_path().parent_path() : fs::path())
      .value_or(folder.filename().string());
}

// "model.safetensors" says nothing about a model, but its folder does.
std::string NameOfFile(const fs::path& file) {
  const std::string family = ParseWeightName(file.filename().string()).family;
  const std::string_view stem = std::string_view(family).substr(0, family.find('.'));
  const bool generic = stem == "model" || stem == "consolidated" || stem.ends_with("pytorch_model");
  return generic || family.empty() ? NameOfFolder(file.parent_path()) : family;
}

}  // namespace

Result<Selection> SelectInFolder(const fs::path& folder, std::string_view variant) {
  const Names names = TRY(List(folder));
  Selection selection{.folder = folder, .default_name = NameOfFolder(folder)};
  AddSideFiles({}, names, selection);
  if (std::ranges::binary_search(names, "model_index.json")) {
    TRY(AddComponents(names, variant, selection));
  }
  if (selection.weights.empty()) TRY(AddModel(names, variant, selection));
  if (selection.weights.empty()) {
    return Result<Selection>(ExplainFolderWithoutWeights(folder, names))
        .About(Printable(folder.string()));
  }
  return selection;
}

Result<Selection> SelectFromFile(const fs::path& file) {
  const std::string given = file.filename().string();
  const WeightName name = ParseWeightName(given);
  const fs::path folder = file.parent_path();
  std::error_code ignored;
  const bool beside_index = fs::exists(folder / "model.safetensors.index.json", ignored);
  if (!name.is_index && !name.shard && !beside_index) return SelectAlone(file);

  const Names names = TRY(List(folder));
  for (WeightSet& set : FindWeightSets(folder, names)) {
    if (set.index != given && std::ranges::count(set.files, given) == 0) continue;
    if (set.index.empty() && !name.shard) break;
    if (name.shard) {  // It settles which numbering is meant, should the folder hold two.
      std::erase_if(set.files, [&](const std::string& other) {
        return ParseWeightName(other).shard.value_or(*name.shard).count != name.shard->count;
      });
    }
    Selection selection{.folder = folder, .default_name = NameOfFile(folder / set.label)};
    TRY(AddSet({}, set, selection));
    if (!name.is_index && std::ranges::count(selection.weights, given, &Part::name) == 0) {
      selection = {.folder = folder, .default_name = selection.default_name};
      set.index.clear();  // It describes other shards than the one that was named.
      TRY(AddSet({}, set, selection));
    }
    AddSideFiles({}, names, selection);
    return selection;
  }
  return SelectAlone(file);
}

Selection SelectAlone(const fs::path& file) {
  return {.weights = {{file, file.filename().string()}},
          .default_name = NameOfFile(file),
          .alone = true};
}

}  // namespace weightd::formats
