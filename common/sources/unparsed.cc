#include "common/sources/unparsed.h"

#include <algorithm>
#include <map>
#include <set>

#include "common/base/text.h"
#include "common/formats/limits.h"
#include "common/formats/onnx.h"
#include "common/os/folder.h"
#include "common/sources/rivals.h"
#include "common/sources/shards.h"
#include "common/sources/weight_name.h"

namespace weightd::sources {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

// Empty if it cannot be read.
std::string HeadOf(const fs::path& path) {
  const Result<os::File> file = os::File::Open(path);
  if (!file.ok()) return "";
  file->DisableReadahead();
  std::string head(kKiB, '\0');
  const Result<size_t> count = file->ReadAt(0, std::as_writable_bytes(std::span(head)));
  return head.substr(0, count.ok() ? *count : 0);
}

// A version of four bytes, the length of a name in two, and a name such as "WhisperSpec".
bool IsCTranslate2(std::string_view head) {
  if (head.size() < 6) return false;
  const std::string_view spec = head.substr(6, formats::Load<uint16_t>(head, 4));
  return formats::Load<uint32_t>(head) < 256 && spec.find("Spec") < spec.find('\0');
}

std::string_view FormatOf(const fs::path& file, std::span<const std::string> neighbours) {
  const WeightName name = ParseWeightName(file.filename().string());
  if (name.extension == ".onnx") return "onnx";
  if (name.extension != ".bin" || name.is_index) return "";
  const fs::path network = fs::path(file).replace_extension(".xml");
  if (std::ranges::binary_search(neighbours, network.filename().string()) &&
      HeadOf(network).find("<net") != std::string::npos) {
    return "openvino";
  }
  return name.family == "model" && IsCTranslate2(HeadOf(file)) ? "ctranslate2" : "";
}

// Relative to the graph's own folder.
Result<std::set<std::string>> ListExternalData(const fs::path& graph, std::vector<Note>& notes) {
  const os::File file = TRY(os::File::Open(graph));
  file.DisableReadahead();
  const formats::ExternalData data =
      TRY(formats::FindExternalData(formats::Reader(file, TRY(file.Identity()).bytes)));
  std::set<std::string> names;
  for (const std::string& location : data.locations) names.insert(TRY(CheckedName(location)));
  for (const char* usual : {"_data", ".data"}) {
    const std::string name = graph.filename().string() + usual;
    if (os::IsPresent(graph.parent_path() / name)) names.insert(name);
  }
  if (!data.complete) {
    notes.push_back({"onnx",
                     fmt::format("part of {} makes no sense, so it may need more files",
                                 Quoted(graph.filename().string())),
                     "if ONNX Runtime refuses it, download it again"});
  }
  return names;
}

}  // namespace

std::vector<UnparsedSet> FindUnparsed(const fs::path& folder, const std::string& within,
                                      std::span<const std::string> names) {
  // ONNX Runtime GenAI opens the graphs that this names, under keys that differ by architecture.
  const Result<std::string> config =
      os::ReadSmallFile(folder / within / "genai_config.json", formats::kMaxHeaderBytes);
  std::vector<UnparsedSet> sets;
  for (const std::string& name : names) {
    const std::string_view format = FormatOf(folder / within / name, names);
    if (format.empty() || name.starts_with('.')) continue;
    auto set = std::ranges::find(sets, format, &UnparsedSet::format);
    if (set == sets.end()) set = sets.insert(set, {std::string(format)});
    set->files.push_back(within + name);
    if (config.ok() && config->find('"' + name + '"') != std::string::npos)
      set->configured.push_back(within + name);
  }
  return sets;
}

bool PreferUnparsedVariant(std::string_view variant, UnparsedSet& set) {
  const auto file_name = [](const std::string& name) { return fs::path(name).filename().string(); };
  const auto is_named = [&](const std::string& name) {
    std::string tagged = file_name(name);
    std::ranges::replace(tagged, '_', '-');  // Exporters set their tags off with it.
    std::string tag(variant);
    std::ranges::replace(tag, '_', '-');
    return !variant.empty() && variant != set.format &&
           (name == variant || HasTag(ParseWeightName(tagged), tag));
  };
  const auto rank = [&](const std::string& name) {
    if (is_named(name)) return 3;
    return std::ranges::count(set.configured, name) != 0
               ? 2
               : static_cast<int>(!NamesAPrecision(file_name(name)));
  };
  std::map<std::string, int> best;
  for (const std::string& name : set.files) {
    int& of_stem = best[StemOf(file_name(name))];
    of_stem = std::max(of_stem, rank(name));
  }
  std::erase_if(set.files,
                [&](const auto& name) { return rank(name) < best[StemOf(file_name(name))]; });
  return variant == set.format || std::ranges::any_of(set.files, is_named);
}

Status AddUnparsed(const UnparsedSet& set, Selection& selection) {
  selection.unparsed_format = set.format;
  std::set<std::string> data;
  for (const std::string& name : set.files) {
    const fs::path path = selection.folder / name;
    selection.weights.push_back({path, name});
    if (set.format != "onnx") continue;
    const std::set<std::string> listed =
        TRY(ListExternalData(path, selection.notes).About(Printable(path.string())));
    for (const std::string& file : listed)
      data.insert(fs::path(name).replace_filename(file).generic_string());
  }
  for (const std::string& name : set.files) data.erase(name);
  for (const std::string& name : data) selection.weights.push_back({selection.folder / name, name});
  return {};
}

}  // namespace weightd::sources
