#include "common/formats/folder.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/formats/choice.h"
#include "common/formats/mistakes.h"
#include "common/formats/model_name.h"
#include "common/formats/pipeline.h"
#include "common/formats/side_files.h"
#include "common/os/folder.h"

namespace weightd::formats {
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
};

std::vector<SubFolder> FindSubFolders(const fs::path& folder, const Names& names) {
  std::vector<SubFolder> found;
  for (const std::string& name : names) {
    if (name.starts_with('.')) continue;
    const Result<Names> inside = os::ListFolder(folder / name);
    if (!inside.ok()) continue;
    Sets models = FindModelsByName(folder / name, *inside);
    std::erase_if(models, [](const WeightSet& set) { return IsCompanion(set.name); });
    if (!models.empty()) found.push_back({name, std::move(models)});
  }
  return found;
}

Names PathsOf(const std::vector<SubFolder>& sub_folders) {
  Names paths;
  for (const auto& [name, models] : sub_folders) {
    for (const WeightSet& set : models) paths.push_back(name + "/" + set.label);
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

// The sub-folder becomes the model's folder, so its files and tensors keep their plain names.
Status AddFromSubFolder(const std::vector<SubFolder>& matches, Selection& selection) {
  if (matches.size() > 1) {
    return Fail(Code::kInvalid,
                "{}: the variant fits several models: {}; give --variant one of those",
                Printable(selection.folder.string()), ListOf(PathsOf(matches), 40));
  }
  const auto& [name, models] = matches.front();
  selection = {.folder = selection.folder / name, .default_name = selection.default_name};
  AddSideFiles({}, TRY(List(selection.folder)), selection);
  return AddSet({}, TRY(Choose(selection.folder, models, Labels(models), selection.notes)),
                selection);
}

// A companion may be all that its folder is for, but not when there are signs of a model.
Status RequireNoOtherModel(const WeightSet& companion, const Names& names,
                           const std::vector<SubFolder>& sub_folders) {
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

Status AddModel(const Names& names, std::string_view variant, Selection& selection) {
  const fs::path folder = selection.folder;
  Sets sets = FindModels(folder, names);
  const Names all = Labels(sets);
  if (!variant.empty() && !PreferVariant(folder, variant, sets)) sets.clear();

  const bool settled = std::ranges::any_of(sets, [&](const WeightSet& set) {
    return !IsCompanion(set.name) || IsCompanion(ParseWeightName(variant));
  });
  if (!settled) {
    const std::vector<SubFolder> sub_folders = FindSubFolders(folder, names);
    if (!variant.empty()) {
      const std::vector<SubFolder> matches = MatchSubFolders(folder, variant, sub_folders);
      if (!matches.empty()) return AddFromSubFolder(matches, selection);
    }
    if (sets.empty()) {
      Names known = PathsOf(sub_folders);
      known.insert(known.begin(), all.begin(), all.end());
      return variant.empty() || known.empty() ? Status() : NoSuchVariant(folder, variant, known);
    }
    TRY(RequireNoOtherModel(sets.front(), names, sub_folders).About(Printable(folder.string())));
  }
  return AddSet({}, TRY(Choose(folder, sets, all, selection.notes)), selection);
}

}  // namespace

Result<Selection> SelectInFolder(const fs::path& folder, std::string_view variant) {
  const Names names = TRY(List(folder));
  Selection selection{.folder = folder, .default_name = NameOfFolder(folder)};
  AddSideFiles({}, names, selection);
  TRY(AddComponents(names, variant, selection));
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
    AddSideFiles({}, *names, selection);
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
