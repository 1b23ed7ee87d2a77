#include "common/sources/choice.h"

#include <algorithm>
#include <array>

#include "common/base/text.h"
#include "common/formats/config.h"
#include "common/formats/detect.h"
#include "common/formats/limits.h"
#include "common/os/folder.h"
#include "common/sources/downloads.h"
#include "common/sources/unparsed.h"

namespace weightd::sources {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;
using Sets = std::vector<WeightSet>;

// The names that transformers and diffusers look for, in their order.
constexpr std::array<std::string_view, 4> kEngineNames = {
    "model.safetensors", "diffusion_pytorch_model.safetensors", "pytorch_model.bin",
    "diffusion_pytorch_model.bin"};

// Keeps the sets that satisfy `wanted`, if any does; says whether one did.
template <typename Predicate>
bool Prefer(Sets& sets, Predicate wanted) {
  if (std::ranges::none_of(sets, wanted)) return false;
  std::erase_if(sets, [&](const WeightSet& set) { return !wanted(set); });
  return true;
}

// An index without any of its shards gives way only to what must be another copy of its model, as
// when all of a repository's JSON files were fetched with one format of its weights.
void SettleBareIndexes(Sets& sets) {
  const auto is_bare = [](const WeightSet& set) { return set.files.empty(); };
  const auto bare = std::ranges::find_if(sets, is_bare);
  if (bare == sets.end()) return;
  const bool has_copy = std::ranges::any_of(sets, [&](const WeightSet& set) {
    return !is_bare(set) && (IsGeneric(set.name) || set.name.family == bare->name.family ||
                             set.name.extension == ".gguf");
  });
  Prefer(sets, [&](const WeightSet& set) { return is_bare(set) != has_copy; });
}

void PreferWhatEnginesLoad(Sets& sets) {
  // That belongs to the adapter beside it, and is not its base.
  Prefer(sets, [](const WeightSet& set) { return set.name.family != "non_lora_trainables"; });
  Prefer(sets, [](const WeightSet& set) { return !IsCompanion(set.name); });
  SettleBareIndexes(sets);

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
  if (sets.size() != 2 || !sets[0].name.SameSetAs(sets[1].name)) return;
  // transformers looks for a whole file first, and diffusers for an index.
  const bool by_index =
      first.family.starts_with("diffusion_pytorch_model") && !sets[1].index.empty();
  sets.erase(sets.begin() + (by_index ? 0 : 1));
}

// The files of a parallel model's ranks hold the same names, and are one model together.
void JoinRanks(Sets& sets) {
  const std::optional<std::string> shape = WithoutRank(sets.front().name);
  const auto is_a_rank = [&](const WeightSet& set) {
    return set.files.size() == 1 && set.index.empty() && WithoutRank(set.name) == shape;
  };
  if (sets.size() == 1 || !shape || !std::ranges::all_of(sets, is_a_rank)) return;
  sets.front().files = Labels(sets);
  sets.front().by_rank = true;
  sets.resize(1);
}

std::string PrefixOf(const fs::path& component) {
  return component.empty() ? "" : ToUtf8(component.generic_string()) + "/";
}

}  // namespace

bool HasKnownFormat(const fs::path& path) {
  const Result<os::File> file = os::File::Open(path);
  const Result<os::FileIdentity> identity = file.ok() ? file->Identity() : file.error();
  if (!identity.ok()) return false;
  file->DisableReadahead();
  return formats::DetectFormat(formats::Reader(*file, identity->bytes)).ok();
}

Sets FindModelsByName(const fs::path& folder, std::span<const std::string> names) {
  Sets sets = FindWeightSets(folder, names);
  std::erase_if(sets, [](const WeightSet& set) { return IsTrainerState(set.name); });
  // Beside a model of another kind, a ".bin" is that model's unless it shows otherwise.
  const auto is_foreign = [&](const WeightSet& set) {
    return set.name.extension == ".bin" && set.index.empty() &&
           set.name.family.find("pytorch_model") == std::string::npos &&
           !HasKnownFormat(folder / set.label);
  };
  if (!FindUnparsed(folder, "", names).empty()) std::erase_if(sets, is_foreign);
  return sets;
}

Sets FindModels(const fs::path& folder, std::span<const std::string> names) {
  Sets sets = FindModelsByName(folder, names);
  if (!sets.empty() || names.size() > formats::kMaxFiles) return sets;
  for (const std::string& file : names) {
    const WeightName name = ParseWeightName(file);
    if (file.starts_with('.') || IsTrainerState(name) || name.extension == ".zip") continue;
    if (RequireFinishedDownload(folder / file).ok() && HasKnownFormat(folder / file)) {
      sets.push_back({.name = name, .label = file, .files = {file}});
    }
  }
  return sets;
}

Names Labels(std::span<const WeightSet> sets) {
  Names labels;
  for (const WeightSet& set : sets) labels.push_back(set.label);
  return labels;
}

bool Holds(const WeightSet& set, std::string_view file) {
  return set.label == file || std::ranges::count(set.files, file) != 0;
}

bool PreferVariant(const fs::path& folder, std::string_view variant, Sets& sets) {
  if (Prefer(sets, [&](const WeightSet& set) { return Holds(set, variant); })) {
    for (WeightSet& set : sets) KeepNumberingOf(folder, variant, set);
    return true;
  }
  return Prefer(sets, [&](const WeightSet& set) { return HasTag(set.name, variant); });
}

Error NoSuchVariant(const fs::path& folder, std::string_view variant,
                    std::span<const std::string> labels) {
  return Fail(Code::kNotFound, "{}: no weights match the variant {}; it holds {}",
              Printable(folder.string()), Quoted(variant), ListOf(labels, 40));
}

Result<WeightSet> Choose(const fs::path& folder, Sets sets, std::span<const std::string> all,
                         std::vector<Note>& notes) {
  PreferWhatEnginesLoad(sets);
  if (sets.size() > 1) {  // Many things that are not weights end in ".bin".
    Prefer(sets, [&](const WeightSet& set) {
      return set.name.extension != ".bin" || !set.index.empty() ||
             HasKnownFormat(folder / set.label);
    });
  }
  JoinRanks(sets);
  if (sets.size() > 1) {
    return Fail(Code::kInvalid,
                "{}: it holds several models: {}; name one of those files, or pick it with "
                "--variant",
                Printable(folder.string()), ListOf(Labels(sets), 40));
  }
  Names others(all.begin(), all.end());
  std::erase_if(others, [&](const std::string& label) {
    return sets.front().by_rank ? Holds(sets.front(), label) : label == sets.front().label;
  });
  if (!others.empty()) {
    notes.push_back({"choice", fmt::format("in {}, chose {} over {}; --variant picks another",
                                           Quoted(folder.filename().string()),
                                           Quoted(sets.front().label), ListOf(others))});
  }
  return std::move(sets.front());
}

Status AddSet(const fs::path& component, const WeightSet& set, Selection& selection) {
  const fs::path folder = component.empty() ? selection.folder : selection.folder / component;
  const std::string prefix = PrefixOf(component);
  const std::string index = set.index.empty() ? "" : (component / set.index).generic_string();
  const Names files = set.by_rank ? set.files : TRY(ListShards(folder, set, selection.notes));
  for (const std::string& file : files) {
    selection.weights.push_back({.path = folder / file,
                                 .name = (component / file).generic_string(),
                                 .prefix = set.by_rank ? prefix + ToUtf8(file) + "/" : prefix,
                                 .index = index});
  }
  return {};
}

// transformers loads what its config names, whatever else is there.
Result<bool> AddNamedByConfig(const fs::path& component, Selection& selection) {
  const fs::path path = selection.folder / component / "config.json";
  const Result<std::string> text = os::ReadSmallFile(path, formats::kMaxHeaderBytes);
  const Result<formats::Config> config = text.ok() ? formats::ScanConfig(*text) : text.error();
  if (!config.ok()) return false;  // Then no engine reads it either.
  const auto entry = std::ranges::find_if(config->entries, [](const formats::Config::Entry& e) {
    return e.depth == 1 && e.key == "transformers_weights" && !e.Text().value_or("").empty();
  });
  if (entry == config->entries.end()) return false;
  const fs::path name =
      component / TRY(CheckedName(entry->Text().value_or("")).About(Printable(path.string())));
  if (!os::IsPresent(selection.folder / name)) {
    return Fail(Code::kBadFile,
                "{}: missing {}, which it names in transformers_weights; finish the download",
                Printable(path.string()), Quoted(name.string()));
  }
  const std::string file = name.filename().string();
  WeightSet set{.name = ParseWeightName(file), .label = file};
  set.name.is_index ? void(set.index = file) : set.files.push_back(file);
  const size_t first = selection.weights.size();
  TRY(AddSet(name.parent_path(), set, selection));
  for (Part& part : std::span(selection.weights).subspan(first)) part.prefix = PrefixOf(component);
  selection.named_by_config.insert(PrefixOf(component));
  return true;
}

}  // namespace weightd::sources
