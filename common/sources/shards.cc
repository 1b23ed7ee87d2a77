#include "common/sources/shards.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "common/base/text.h"
#include "common/formats/limits.h"
#include "common/formats/reader.h"
#include "common/os/file.h"
#include "common/sources/json.h"

namespace weightd::sources {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

Result<Names> ListIndexed(const fs::path& index) {
  std::set<std::string> shards;
  WeightMap map = TRY(ReadIndex(index));
  for (auto& [tensor, file] : map) shards.insert(std::move(file));
  return Names(shards.begin(), shards.end());
}

Error Missing(const fs::path& folder, const Names& names, std::string_view expected_by) {
  return Fail(Code::kBadFile, "{}: missing {}, which {}; finish the download, or fetch {} again",
              Printable(folder.string()), ListOf(names), expected_by,
              names.size() == 1 ? "it" : "them");
}

// What "-of-N" in the names of `files` promises and the folder lacks.
Names AbsentByNumber(const Names& files, const WeightName::Shard& shard) {
  std::set<uint64_t> present;
  for (const std::string& file : files) {
    present.insert(ParseWeightName(file).shard.value_or(shard).number);
  }
  // Some writers count from zero, to N - 1 or to N.
  const uint64_t last =
      std::min(present.contains(0) ? shard.count - 1 : shard.count, formats::kMaxFiles);
  Names absent;
  for (uint64_t number = 1; number <= last; ++number) {
    if (present.contains(number)) continue;
    absent.push_back(
        std::string(files.front())
            .replace(shard.digits_at, shard.digits, fmt::format("{:0{}}", number, shard.digits)));
  }
  return absent;
}

// The files of a set by their names alone: of several numberings, the one that is complete.
Result<Names> ListByName(const fs::path& folder, const Names& files) {
  std::map<uint64_t, Names> by_count;
  for (const std::string& file : files) {
    by_count[ParseWeightName(file).shard.value_or(WeightName::Shard{}).count].push_back(file);
  }
  std::vector<Names> complete;
  Names absent;
  for (const auto& [count, numbered] : by_count) {
    const std::optional<WeightName::Shard> shard = ParseWeightName(numbered.front()).shard;
    absent = shard ? AbsentByNumber(numbered, *shard) : Names();
    if (absent.empty()) complete.push_back(numbered);
  }
  if (complete.empty()) return Missing(folder, absent, "the other files' names call for");
  if (complete.size() == 1) return complete.front();
  return Fail(Code::kInvalid, "{}: {} and {} each start a complete set of shards; remove one set",
              Printable(folder.string()), Quoted(complete[0].front()), Quoted(complete[1].front()));
}

// The same for all shards of one numbering. Empty for a file that is no shard.
std::string NumberingOf(std::string_view file) {
  const WeightName name = ParseWeightName(file);
  return name.shard ? fmt::format("{}/{}{}", name.shard->count, name.family, name.extension) : "";
}

// The shards that an index lists may call, by their "-of-N", for others that it leaves out.
Result<Names> AddUnlisted(const fs::path& folder, const WeightSet& set, const Names& listed,
                          std::vector<Note>& notes) {
  std::map<std::string, Names> by_numbering;
  for (const std::string& file : listed) by_numbering[NumberingOf(file)].push_back(file);
  by_numbering.erase("");
  for (const std::string& file : set.files) {
    const auto known = by_numbering.find(NumberingOf(file));
    if (known != by_numbering.end()) known->second.push_back(file);
  }
  std::set<std::string> all(listed.begin(), listed.end());
  for (const auto& [numbering, files] : by_numbering) {
    const WeightName::Shard shard =
        ParseWeightName(files.front()).shard.value_or(WeightName::Shard{});
    Names others = AbsentByNumber(files, shard);
    all.insert(files.begin(), files.end());
    all.insert(others.begin(), others.end());
    std::erase_if(others, [&](const std::string& name) { return os::IsPresent(folder / name); });
    if (!others.empty()) return Missing(folder, others, "the other files' names call for");
  }
  Names unlisted;
  std::ranges::set_difference(all, listed, std::back_inserter(unlisted));
  if (!unlisted.empty()) {
    notes.push_back(
        {"stale-index",
         fmt::format("added {}, which {} leaves out and the other shards' names call for",
                     ListOf(unlisted), Quoted(set.index)),
         "engines that follow the index will lack tensors; download it again"});
  }
  return Names(all.begin(), all.end());
}

// An index may list files of any name, and those are then no models of their own.
void AbsorbIndexedFiles(const fs::path& folder, std::vector<WeightSet>& sets) {
  std::set<std::string> absorbed;
  for (WeightSet& set : sets) {
    if (set.index.empty()) continue;
    const Result<Names> listed = ListIndexed(folder / set.index);
    if (!listed.ok()) continue;
    std::set<std::string> files(set.files.begin(), set.files.end());
    for (const std::string& file : *listed) {
      if (os::IsPresent(folder / file) && files.insert(file).second) absorbed.insert(file);
    }
    set.files.assign(files.begin(), files.end());
  }
  std::erase_if(sets, [&](const WeightSet& set) {
    return set.index.empty() && absorbed.contains(set.label);
  });
}

}  // namespace

Result<std::string> CheckedName(std::string_view given) {
  std::string name(given);
  std::ranges::replace(name, '\\', '/');
  const fs::path path(name);
  // On Windows a colon names a drive, even after "./", or a hidden stream of another file.
  const bool has_drive =
      fs::path::preferred_separator == '\\' && name.find(':') != std::string::npos;
  const bool escapes =
      has_drive || path.has_root_path() || std::ranges::count(path, fs::path("..")) != 0;
  if (name.empty() || name.find('\0') != std::string::npos || escapes) {
    return Fail(Code::kBadFile,
                "it names {}, which is outside its folder; put that file beside it, or link to "
                "it from there",
                Quoted(given));
  }
  return path.lexically_normal().generic_string();
}

Result<WeightMap> ReadIndex(const fs::path& path) {
  const boost::json::object index = TRY(ReadJsonObject(path));
  const boost::json::value* listed = index.if_contains("weight_map");
  if (listed == nullptr || !listed->is_object() || listed->get_object().empty()) {
    return formats::Damaged("it has no weight_map that names the shards");
  }
  WeightMap map;
  map.reserve(listed->get_object().size());
  std::map<std::string_view, std::string> checked;
  for (const auto& [tensor, file] : listed->get_object()) {
    if (!file.is_string())
      return formats::Damaged("the file for {} is not a string", Quoted(tensor));
    const auto [entry, fresh] = checked.try_emplace(file.get_string());
    if (fresh) entry->second = TRY(CheckedName(entry->first));
    TRY(formats::RequireAtMost(checked.size(), formats::kMaxFiles, "the number of shards"));
    map.emplace_back(tensor, entry->second);
  }
  return map;
}

std::vector<WeightSet> FindWeightSets(const fs::path& folder, std::span<const std::string> names) {
  // A whole file and shards of the same name are two copies, and the whole file sorts first.
  std::map<std::tuple<std::string, std::string, bool>, WeightSet> by_key;
  for (const std::string& file : names) {
    const WeightName name = ParseWeightName(file);
    if (file.starts_with('.') || !HasWeightExtension(name)) continue;
    WeightSet& set = by_key[{name.family, name.extension, name.is_index || name.shard}];
    set.name = name;
    if (name.is_index) {
      set.label = set.index = file;
    } else {
      set.files.push_back(file);
      if (set.label.empty()) set.label = file;
    }
  }
  std::vector<WeightSet> sets;
  sets.reserve(by_key.size());
  for (auto& [key, set] : by_key) sets.push_back(std::move(set));
  AbsorbIndexedFiles(folder, sets);
  return sets;
}

void KeepNumberingOf(const fs::path& folder, std::string_view file, WeightSet& set) {
  const std::string numbering = NumberingOf(file);
  if (numbering.empty()) return;
  const auto is_other = [&](const std::string& name) { return NumberingOf(name) != numbering; };
  std::erase_if(set.files, is_other);
  if (!set.index.empty()) {
    const Result<Names> listed = ListIndexed(folder / set.index);
    const auto is_here = [&](const std::string& name) { return os::IsPresent(folder / name); };
    const bool describes_others = listed.ok() && std::ranges::all_of(*listed, is_other) &&
                                  std::ranges::any_of(*listed, is_here);
    if (!describes_others) return;
    set.index.clear();
  }
  set.label = set.files.front();
}

Result<Names> ListShards(const fs::path& folder, const WeightSet& set, std::vector<Note>& notes) {
  if (set.index.empty()) return ListByName(folder, set.files);

  const fs::path index = folder / set.index;
  const Names listed = TRY(ListIndexed(index).About(Printable(index.string())));
  Names absent;
  std::ranges::copy_if(listed, std::back_inserter(absent),
                       [&](const std::string& name) { return !os::IsPresent(folder / name); });
  if (absent.empty()) return AddUnlisted(folder, set, listed, notes);

  // An index left by another build names none of the shards that are here.
  if (absent.size() == listed.size() && !set.files.empty()) {
    if (Result<Names> present = ListByName(folder, set.files); present.ok()) {
      notes.push_back({"stale-index",
                       fmt::format("{} names files that are absent, so the complete set that "
                                   "starts with {} was used",
                                   Quoted(set.index), Quoted(present->front())),
                       "engines that follow the index will fail; download it again"});
      return present;
    }
  }
  return Missing(folder, absent, Quoted(set.index) + " lists");
}

}  // namespace weightd::sources
