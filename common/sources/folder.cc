#include "common/sources/folder.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/formats/mistakes.h"
#include "common/os/folder.h"
#include "common/sources/choice.h"
#include "common/sources/components.h"
#include "common/sources/downloads.h"
#include "common/sources/model_name.h"
#include "common/sources/rivals.h"
#include "common/sources/unparsed.h"

namespace weightd::sources {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;
using Sets = std::vector<WeightSet>;

Result<Names> List(const fs::path& folder) {
  return os::ListFolder(folder).About(Printable(folder.string()));
}

// Large repositories keep each quantisation in a folder of its own: Q4_K_M/m-Q4_K_M.gguf.
struct SubFolder {
  std::string name;
  Sets models;  // Companions are left out.
  bool is_checkpoint = false;
};

std::vector<SubFolder> FindSubFolders(const fs::path& folder, const Names& names) {
  std::vector<SubFolder> found;
  for (const std::string& name : names) {
    if (name.starts_with('.')) continue;
    const Result<Names> inside = os::ListFolder(folder / name);
    if (!inside.ok()) continue;
    Sets models = FindModelsByName(folder / name, *inside);
    std::erase_if(models, [](const WeightSet& set) { return IsCompanion(set.name); });
    const auto is_state = [](const std::string& file) {
      return IsTrainerState(ParseWeightName(file));
    };
    const bool is_checkpoint = IsTrainerCheckpoint(name) || std::ranges::any_of(*inside, is_state);
    if (!models.empty()) found.push_back({name, std::move(models), is_checkpoint});
  }
  return found;
}

Names PathsOf(const std::vector<SubFolder>& sub_folders) {
  Names paths;
  for (const SubFolder& sub : sub_folders) {
    for (const WeightSet& set : sub.models) paths.push_back(sub.name + "/" + set.label);
  }
  return paths;
}

// The models that `variant` names: by their folder, or else by path, file or tag.
std::vector<SubFolder> MatchSubFolders(const fs::path& folder, std::string_view variant,
                                       std::vector<SubFolder> sub_folders) {
  std::vector<SubFolder> matches;
  for (SubFolder& sub : sub_folders) {
    if (Lowercase(sub.name) == Lowercase(variant)) return {std::move(sub)};
    const size_t skip = variant.starts_with(sub.name + "/") ? sub.name.size() + 1 : 0;
    if (PreferVariant(folder / sub.name, variant.substr(skip), sub.models)) {
      matches.push_back(std::move(sub));
    }
  }
  return matches;
}

// An engine that is given a folder opens nothing above it, so `sub` becomes the model's folder.
Status Enter(const fs::path& sub, Selection& selection) {
  for (const fs::path& step : sub) {
    for (const std::string& name : TRY(List(selection.folder))) {
      if (name != step)
        selection.outside.push_back(name + (os::IsFolder(selection.folder / name) ? "/" : ""));
    }
    for (std::string& name : selection.outside) name.insert(0, "../");
    selection.folder /= step;
  }
  return {};
}

// The tensors keep their plain names.
Status AddFromSubFolder(const std::vector<SubFolder>& matches, Selection& selection) {
  if (matches.size() > 1) {
    return Fail(Code::kInvalid,
                "{}: the variant fits several models: {}; give --variant one of those",
                Printable(selection.folder.string()), ListOf(PathsOf(matches), 40));
  }
  const auto& [name, models, is_checkpoint] = matches.front();
  const WeightSet set =
      TRY(Choose(selection.folder / name, models, Labels(models), selection.notes));
  if (set.name.extension != ".gguf") {
    TRY(Enter(name, selection));
    return AddSet({}, set, selection);
  }
  // A GGUF is opened as a file, along with what all quantisations share at the top.
  TRY(AddSet(name, set, selection));
  for (Part& part : selection.weights) part.prefix.clear();
  return {};
}

// A companion may be all that its folder is for, but not when there are signs of a model.
Status RequireNoOtherModel(const WeightSet& companion, const Names& names, const Names& modules,
                           std::vector<SubFolder> sub_folders) {
  // These belong to the companion: its earlier states, and the layers that follow it.
  std::erase_if(sub_folders, [&](const SubFolder& sub) {
    return sub.is_checkpoint || std::ranges::count(modules, sub.name) != 0;
  });
  if (!sub_folders.empty()) {
    return Fail(Code::kInvalid,
                "{} only accompanies a model, and its sub-folders hold {}; pick one of these files "
                "with --variant",
                Quoted(companion.label), ListOf(PathsOf(sub_folders), 40));
  }
  const auto partial = std::ranges::find_if(names, [](const std::string& name) {
    return IsUnfinished(name) && !IsCompanion(ParseWeightName(name));
  });
  if (partial == names.end()) return {};
  return Fail(Code::kBadFile,
              "{} only accompanies a model, and {} is an unfinished download; let it finish, or "
              "start it again",
              Quoted(companion.label), Quoted(*partial));
}

// At the top, or in the sub-folder that exporters use. Beside weights that we parse, a tag does not
// say that these are meant.
Status AddModelOfAnotherKind(const Names& names, std::string_view variant, bool has_parsed,
                             Selection& selection) {
  std::vector<UnparsedSet> sets = FindUnparsed(selection.folder, "", names);
  for (const std::string within : {"onnx/", "openvino/"}) {
    const Result<Names> inside = os::ListFolder(selection.folder / within);
    if (inside.ok())
      std::ranges::move(FindUnparsed(selection.folder, within, *inside), std::back_inserter(sets));
  }
  for (UnparsedSet& set : sets) {
    const bool means_it =
        !has_parsed || variant == set.format || variant.find('.') != std::string_view::npos;
    const bool named = PreferUnparsedVariant(variant, set);
    if (variant.empty() || (named && means_it)) return AddUnparsed(set, selection);
  }
  return {};
}

// In a sub-folder of any name and depth, if `variant` is its path or that of a file in it.
Status AddSubFolderOfAnotherKind(const Names& names, std::string_view variant,
                                 Selection& selection) {
  const Result<std::string> checked = CheckedName(variant);
  if (!checked.ok()) return {};
  const auto alike = std::ranges::find(names, Lowercase(*checked),
                                       [](const std::string& name) { return Lowercase(name); });
  const fs::path path =
      os::IsPresent(selection.folder / *checked) || alike == names.end() ? *checked : *alike;
  const bool is_folder = path.has_filename() && os::IsFolder(selection.folder / path);
  const fs::path sub = is_folder ? path : path.parent_path();
  const std::string file = is_folder ? "" : path.filename().string();
  const Result<Names> inside = os::ListFolder(selection.folder / sub);
  if (sub.empty() || sub == "." || !inside.ok()) return {};
  for (UnparsedSet& set : FindUnparsed(selection.folder / sub, "", *inside)) {
    if (!PreferUnparsedVariant(file, set) && !file.empty()) continue;
    TRY(Enter(sub, selection));
    return AddUnparsed(set, selection);
  }
  return {};
}

// Such as "voices.safetensors" beside "model.onnx".
bool AccompanyAnotherKind(const Sets& sets, const fs::path& folder, const Names& names) {
  const auto may_be_a_model = [](const WeightSet& set) {
    return IsGeneric(set.name) || IsWholeModel(set.label) || set.name.family.ends_with("_model") ||
           set.name.shard || !set.index.empty() || set.name.extension == ".gguf";
  };
  return std::ranges::none_of(sets, may_be_a_model) &&
         std::ranges::any_of(FindUnparsed(folder, "", names), [](const UnparsedSet& set) {
           return std::ranges::any_of(set.files, IsWholeModel);
         });
}

Status AddModel(const Names& names, std::string_view variant, Selection& selection) {
  const fs::path folder = selection.folder;
  Sets sets = FindModels(folder, names);
  const Names all = Labels(sets);
  if (variant.empty() ? AccompanyAnotherKind(sets, folder, names)
                      : !PreferVariant(folder, variant, sets))
    sets.clear();

  // A list that cannot be read matters only if there is nothing else.
  const Result<Names> listed = ListModules(folder);
  const Names modules = listed.ok() ? *listed : Names();
  const bool top_is_no_module = std::ranges::count(modules, "") == 0;
  if (top_is_no_module && variant.empty()) TRY(AddModules(modules, variant, selection));
  if (!selection.weights.empty()) return {};

  const bool settled = std::ranges::any_of(sets, [&](const WeightSet& set) {
    return !IsCompanion(set.name) || IsCompanion(ParseWeightName(variant));
  });
  if (!settled) {
    const std::vector<SubFolder> sub_folders = FindSubFolders(folder, names);
    if (!variant.empty()) {
      std::vector<SubFolder> matches = MatchSubFolders(folder, variant, sub_folders);
      // A tag picks among a module's files, and does not take the module out of its model.
      std::erase_if(matches, [&](const SubFolder& sub) {
        return top_is_no_module && std::ranges::count(modules, sub.name) != 0 &&
               !Lowercase(variant).starts_with(Lowercase(sub.name));
      });
      if (!matches.empty()) return AddFromSubFolder(matches, selection);
    }
    if (sets.empty()) {
      TRY(AddModelOfAnotherKind(names, variant, !all.empty(), selection));
      if (selection.weights.empty()) TRY(AddSubFolderOfAnotherKind(names, variant, selection));
      if (selection.weights.empty() && all.empty() && !listed.ok()) return listed.error();
      if (selection.weights.empty() && (all.empty() || top_is_no_module))
        TRY(AddModules(modules, variant, selection));
      if (!selection.weights.empty()) return {};
      Names known = PathsOf(sub_folders);
      known.insert(known.begin(), all.begin(), all.end());
      return variant.empty() || known.empty() ? Status() : NoSuchVariant(folder, variant, known);
    }
    TRY(RequireNoOtherModel(sets.front(), names, modules, sub_folders)
            .About(Printable(folder.string())));
  }
  return AddSet({}, TRY(Choose(folder, sets, all, selection.notes)), selection);
}

bool HoldsWeights(const fs::path& folder) {
  const Result<std::vector<std::string>> names = os::ListFolder(folder);
  return names.ok() &&
         std::ranges::any_of(*names, [](const std::string& name) { return MayHoldWeights(name); });
}

Error ExplainFolderWithoutWeights(const fs::path& folder, std::span<const std::string> names) {
  if (const auto partial = std::ranges::find_if(names, IsUnfinished); partial != names.end()) {
    return formats::Unfinished("it holds " + Quoted(*partial));
  }
  if (std::ranges::count(names, "data.pkl") != 0) {
    return Fail(Code::kBadFile,
                "this is an unzipped PyTorch checkpoint; load the .pt or .bin "
                "file that it came from");
  }
  std::vector<std::string> inside;
  std::ranges::copy_if(names, std::back_inserter(inside), [&](const std::string& name) {
    return !name.starts_with('.') && HoldsWeights(folder / name);
  });
  if (!inside.empty()) {
    return Fail(Code::kInvalid,
                "this folder holds no weights itself; load one of its sub-folders, or pick it with "
                "--variant: {}",
                ListOf(inside, 20));
  }
  return Fail(Code::kNotFound,
              "this folder holds no weights in safetensors, GGUF, gemma.cpp, PyTorch, ONNX, "
              "CTranslate2 or OpenVINO format; name the folder that does, or one file with --raw");
}

}  // namespace

Result<Selection> SelectInFolder(const fs::path& folder, std::string_view variant) {
  const Names names = TRY(List(folder));
  Selection selection{
      .folder = folder, .default_name = NameOfFolder(folder), .is_whole_folder = true};
  TRY(AddComponents(names, variant, selection));
  if (selection.weights.empty() && variant.empty()) TRY(AddNamedByConfig({}, selection));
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
  if (name.extension == ".onnx") {
    Selection selection{.folder = folder, .default_name = NameOfFile(file)};
    TRY(AddUnparsed({"onnx", {given}}, selection));
    return selection;
  }
  const Result<Names> names = List(folder);
  if (!names.ok()) {  // A file may be readable in a folder that is not.
    if (name.is_index || name.shard) return names.error();
    return SelectAlone(file);
  }
  for (WeightSet& set : FindWeightSets(folder, *names)) {
    if (!Holds(set, given)) continue;
    if (set.index.empty() && !name.shard) break;
    Selection selection{.folder = folder, .default_name = NameOfFile(folder / set.label)};
    KeepNumberingOf(folder, given, set);
    TRY(AddSet({}, set, selection));
    return selection;
  }
  return SelectAlone(file);
}

Selection SelectAlone(const fs::path& file) {
  return {.weights = {{file, file.filename().string()}},
          .default_name = NameOfFile(file),
          .alone = true};
}

}  // namespace weightd::sources
