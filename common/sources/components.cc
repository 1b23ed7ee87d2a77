#include "common/sources/components.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "common/base/text.h"
#include "common/formats/reader.h"
#include "common/os/folder.h"
#include "common/sources/choice.h"
#include "common/sources/downloads.h"
#include "common/sources/json.h"
#include "common/sources/unparsed.h"

namespace weightd::sources {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

constexpr std::string_view kModelIndex = "model_index.json";

enum class Role : uint8_t { kUnused, kWeightsOptional, kWeightsNeeded };
using Roles = std::map<std::string, Role>;

// An entry is [library, class], or [null, null] for a component that the pipeline does without.
Role RoleOf(std::string_view component, const boost::json::value& type) {
  if (!type.is_string()) return Role::kUnused;
  constexpr std::array kWeightless = {"*scheduler*", "*tokenizer*", "*feature*extractor*",
                                      "*processor*", "*guider*"};
  const std::string words = Lowercase(component) + " " + Lowercase(type.get_string());
  return MatchesAnyGlob(kWeightless, words) ? Role::kWeightsOptional : Role::kWeightsNeeded;
}

Roles ListedRoles(const boost::json::object& index) {
  Roles roles;
  for (const auto& [name, value] : index) {
    const boost::json::array* entry = value.if_array();
    if (name.starts_with('_') || entry == nullptr || entry->size() < 2) continue;
    const boost::json::value& type = (*entry)[1];
    if (type.is_string() || type.is_null()) roles.emplace(name, RoleOf(name, type));
  }
  return roles;
}

// Where the index lists no components, any of the `names` may be one.
Roles ReadRoles(std::span<const std::string> names, Selection& selection) {
  const Result<boost::json::object> index = ReadJsonObject(selection.folder / kModelIndex);
  if (!index.ok()) {
    selection.notes.push_back(
        {"pipeline", fmt::format("every sub-folder counts as a component, because of {}: {}",
                                 kModelIndex, index.error().message)});
  } else if (Roles listed = ListedRoles(*index); !listed.empty()) {
    return listed;
  }
  Roles roles;
  for (const std::string& name : names) roles.emplace(name, Role::kWeightsOptional);
  return roles;
}

struct Survey {
  Names labels;      // Of every set in every component.
  Names incomplete;  // The components whose download was begun, and has brought no weights.
  Names absent;      // Those of which nothing was fetched, which may be on purpose.
  std::vector<UnparsedSet> unparsed;
  bool variant_found = false;
};

// As in diffusers, a component that lacks the variant gives its plain weights.
Status AddComponent(const std::string& component, Role role, std::string_view variant,
                    Survey& survey, Selection& selection) {
  const fs::path folder = selection.folder / component;
  const Names inside = TRY(os::ListFolder(folder).About(Printable(folder.string())));
  std::vector<WeightSet> sets = FindModels(folder, inside);
  const Names all = Labels(sets);
  survey.labels.insert(survey.labels.end(), all.begin(), all.end());
  if (!variant.empty() && PreferVariant(folder, variant, sets)) {
    survey.variant_found = true;
  } else if (TRY(AddNamedByConfig(component, selection))) {
    return {};
  }
  if (sets.empty()) {
    if (auto others = FindUnparsed(selection.folder, component + "/", inside); !others.empty()) {
      survey.variant_found |= PreferUnparsedVariant(variant, others.front());
      survey.unparsed.push_back(std::move(others.front()));
      return {};
    }
    const bool begun =
        std::ranges::count(inside, "config.json") != 0 || std::ranges::any_of(inside, IsUnfinished);
    if (role == Role::kWeightsNeeded)
      (begun ? survey.incomplete : survey.absent).push_back(component);
    return {};
  }
  return AddSet(component, TRY(Choose(folder, sets, all, selection.notes)), selection);
}

// Where all are of another kind, they are the weights. Otherwise a copy holds them as side files.
Status AddUnparsedIfNoOthers(const Survey& survey, Selection& selection) {
  if (!selection.weights.empty()) return {};
  for (const UnparsedSet& set : survey.unparsed) TRY(AddUnparsed(set, selection));
  return {};
}

// A Router lists the sub-folders that it routes to under "types", as Asym did in its config.json.
Result<Names> ListRoutes(const fs::path& folder, const std::string& module) {
  Names routes;
  for (const char* name : {"router_config.json", "config.json"}) {
    const Result<boost::json::object> config = ReadJsonObject(folder / module / name);
    const boost::json::value* types = config.ok() ? config->if_contains("types") : nullptr;
    if (types == nullptr || !types->is_object()) continue;
    for (const auto& [route, type] : types->get_object()) {
      std::string inner = (fs::path(module) / TRY(CheckedName(route))).generic_string();
      if (route != "." && os::IsFolder(folder / inner)) routes.push_back(std::move(inner));
    }
    break;
  }
  return routes;
}

}  // namespace

Status AddComponents(std::span<const std::string> names, std::string_view variant,
                     Selection& selection) {
  if (!std::ranges::binary_search(names, kModelIndex)) return {};
  Survey survey;
  for (const auto& [component, role] : ReadRoles(names, selection)) {
    if (role == Role::kUnused || component.starts_with('.')) continue;
    // Only a name that the folder lists becomes a path, so the index cannot lead outside.
    if (std::ranges::binary_search(names, component) &&
        os::IsFolder(selection.folder / component)) {
      TRY(AddComponent(component, role, variant, survey, selection));
    } else if (role == Role::kWeightsNeeded) {
      survey.absent.push_back(component);
    }
  }

  TRY(AddUnparsedIfNoOthers(survey, selection));
  selection.is_pipeline = !selection.weights.empty();
  if (selection.weights.empty() && !FindModels(selection.folder, names).empty()) {
    selection.notes.push_back(
        {"pipeline", "no component has weights, so those beside model_index.json were used"});
    return {};
  }
  if (!survey.incomplete.empty()) {
    return Fail(
        Code::kBadFile,
        "{}: missing the weights of {}, which {} lists; finish the download, or start it again",
        Printable(selection.folder.string()), ListOf(survey.incomplete), kModelIndex);
  }
  if (!variant.empty() && !survey.variant_found && !survey.labels.empty()) {
    return NoSuchVariant(selection.folder, variant, survey.labels);
  }
  if (!survey.absent.empty()) {
    selection.notes.push_back({"pipeline",
                               fmt::format("loaded without {}, which {} lists and the folder lacks",
                                           ListOf(survey.absent), kModelIndex),
                               "download the rest, unless the engine gets it elsewhere"});
  }
  return {};
}

Result<Names> ListModules(const fs::path& folder) {
  const fs::path list = folder / "modules.json";
  if (!os::IsPresent(list)) return Names();
  const std::string subject = Printable(list.string());
  const boost::json::value modules = TRY(ReadJson(list).About(subject));
  if (!modules.is_array())
    return Result<Names>(formats::Damaged("it lists no modules")).About(subject);
  std::set<std::string> paths;
  for (const boost::json::value& module : modules.get_array()) {
    const std::string_view path = TextOf(module, "path");
    paths.insert(path.empty() || path == "." ? "" : TRY(CheckedName(path).About(subject)));
  }
  Names found;
  for (const std::string& path : paths) {
    if (!os::IsFolder(folder / path)) continue;  // One without settings is not published.
    const Names routes = TRY(ListRoutes(folder, path));
    if (!path.empty() || routes.empty()) found.push_back(path);
    found.insert(found.end(), routes.begin(), routes.end());
  }
  return found;
}

Status AddModules(std::span<const std::string> modules, std::string_view variant,
                  Selection& selection) {
  Survey survey;
  for (const std::string& path : modules) {
    if (!path.empty()) TRY(AddComponent(path, Role::kWeightsOptional, variant, survey, selection));
  }
  if (!variant.empty() && !survey.variant_found && !survey.labels.empty()) {
    return NoSuchVariant(selection.folder, variant, survey.labels);
  }
  return AddUnparsedIfNoOthers(survey, selection);
}

}  // namespace weightd::sources
