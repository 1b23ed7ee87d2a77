#include "common/sources/rivals.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/classification.hpp>
#include <boost/algorithm/string/split.hpp>
#include <cctype>

#include "common/base/text.h"
#include "common/os/file.h"
#include "common/sources/weight_name.h"

namespace weightd::sources {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

// In these, # stands for a number.
constexpr std::array kPrecisions = {
    "fp#",   "bf#",   "f16",  "f32",   "f64",    "float#", "bfloat#", "half", "int#",
    "uint#", "q#",    "q#f#", "qint#", "quint#", "#bit",   "#bits",   "iq#",  "tq#",
    "mxfp#", "nvfp#", "bnb#", "o#",    "avx#",   "vnni",   "arm#",    "ud",   "quantized"};
constexpr std::array kQuantisationTails = {"#", "k", "nl", "xxs", "xs", "s", "m", "l", "xl"};
constexpr std::array kFrameworks = {"pytorch", "tf",  "flax",  "rust", "onnx",    "openvino",
                                    "coreml",  "mlx", "metal", "gguf", "original"};
constexpr std::array kWholeModels = {"model", "diffusion model", "consolidated", "consolidated #"};
// What exporters cut a whole model into.
constexpr std::array kExportedHalves = {"encoder model", "decoder model", "decoder model merged",
                                        "decoder with past model"};
// And what they call its pieces. A graph of another name may be a codec that no other form has.
constexpr std::array kExportedPieces = {"*model*", "*encoder*", "*decoder*", "embed tokens", ""};
constexpr std::array kAddOns = {"*lora*", "*adapter*", "*control*", "*refiner*", "*upscal*"};

bool IsAmong(std::string_view word, std::span<const char* const> table) {
  std::string shape;
  for (const unsigned char c : word) {
    if (std::isdigit(c) == 0) {
      shape += static_cast<char>(c);
    } else if (!shape.ends_with('#')) {
      shape += '#';
    }
  }
  return std::ranges::any_of(table,
                             [&](const char* each) { return each == word || each == shape; });
}

// The words of `text` that name neither a precision nor, if so asked, a framework.
Words WordsOf(std::string_view text, bool keep_frameworks, bool keep_precisions = false) {
  Words all;
  boost::split(all, Lowercase(text), boost::is_any_of("-_. "));
  Words kept;
  bool in_precision = false;
  for (std::string& word : all) {
    in_precision =
        IsAmong(word, kPrecisions) || (in_precision && IsAmong(word, kQuantisationTails));
    if ((in_precision && !keep_precisions) || (!keep_frameworks && IsAmong(word, kFrameworks)))
      continue;
    kept.push_back(std::move(word));
  }
  return kept;
}

// An index and external data go by the name of what they belong to.
WeightName OwnerOf(std::string_view file) {
  for (const std::string_view suffix :
       {".onnx_data", ".onnx.data", ".h5.index", ".msgpack.index"}) {
    const size_t at = file.rfind(suffix);
    if (at != std::string_view::npos) file = file.substr(0, at + suffix.find_first_of("._", 1));
  }
  WeightName name = ParseWeightName(file);
  if (name.extension == ".xml" && name.family.starts_with("openvino_")) name.extension = ".bin";
  return name;
}

// "unet/onnx/fp16/model.onnx" has the home "unet/", where it lies in the form folder "onnx".
struct Place {
  std::string home;
  std::string form_folder;
};

Place PlaceOf(std::string_view name) {
  Place place;
  for (const fs::path& step : fs::path(name).parent_path()) {
    if (WordsOf(step.string(), false).empty()) return {place.home, step.string()};
    place.home += step.string() + "/";
  }
  return place;
}

std::string_view FileNameOf(std::string_view name) { return name.substr(name.rfind('/') + 1); }

// Each engine looks for a name of its own, so one folder may hold a model for each.
std::string_view LoaderOf(const WeightName& name) {
  if (!IsGeneric(name) || !HasWeightExtension(name)) return "";
  return name.family.starts_with("diffusion") ? "diffusers" : "transformers";
}

bool IsAddOn(const WeightName& name) {
  return IsCompanion(name) || MatchesAnyGlob(kAddOns, Lowercase(name.family));
}

}  // namespace

bool IsWholeModel(std::string_view file) {
  const WeightName name = OwnerOf(file);
  const std::string stem = StemOf(file);
  const bool is_export = !HasWeightExtension(name) || name.family.starts_with("openvino_");
  // Any tag of a diffusers file is a variant, and TensorFlow Lite's are named for their length.
  return IsAmong(stem, kWholeModels) || (is_export && IsAmong(stem, kExportedHalves)) ||
         name.family.starts_with("diffusion_pytorch_model.") ||
         (name.extension == ".tflite" && ParseNumber(stem));
}

std::string StemOf(std::string_view file) {
  return fmt::format("{}", fmt::join(WordsOf(OwnerOf(file).family, false), " "));
}

bool NamesAPrecision(std::string_view file) {
  const std::string family = OwnerOf(file).family;
  return WordsOf(family, true).size() < WordsOf(family, true, true).size();
}

bool MayHoldWeights(std::string_view file) {
  constexpr std::array kOthers = {".h5", ".msgpack", ".ot", ".onnx", ".ort", ".tflite", ".mlmodel"};
  const WeightName name = OwnerOf(file);
  return HasWeightExtension(name) || std::ranges::count(kOthers, name.extension) != 0;
}

Rivals::Rivals(const Selection& selection, std::string_view variant) {
  std::map<std::string, uint64_t> bytes_by_component;
  for (const Part& part : selection.weights) {
    const std::string_view file = FileNameOf(part.name);
    const Place place = PlaceOf(part.name);
    // Weights that the config names stand in for those beside it, wherever they lie.
    const bool by_config = selection.named_by_config.contains(part.prefix);
    Chosen& chosen = by_home_[by_config ? part.prefix : place.home];
    chosen.stems.insert(StemOf(file));
    // Beside "model.onnx", the folder "onnx" holds more of the same form.
    chosen.form_folders.insert({place.form_folder, selection.unparsed_format});
    const WeightName name = OwnerOf(file);
    chosen.loader = selection.unparsed_format.empty() ? LoaderOf(name) : "";
    chosen.is_gguf = name.extension == ".gguf";
    if (chosen.is_gguf && !IsWholeModel(file)) gguf_stems_.insert(StemOf(file));
    // A variant stands in for "model.safetensors" if it is a tag of that, or in another format.
    const bool stands_in = IsGeneric(name) || chosen.is_gguf || !selection.unparsed_format.empty();
    is_companion_alone_ |= !variant.empty() && IsCompanion(name);
    chosen.is_whole_model |= IsWholeModel(file) || IsWholeModel(FileNameOf(part.index)) ||
                             by_config || is_companion_alone_ || (!variant.empty() && stands_in);
    if (!selection.is_pipeline) continue;
    const Result<os::FileIdentity> identity = os::IdentityAt(part.path);
    uint64_t& bytes = bytes_by_component[part.prefix] += identity.ok() ? identity->bytes : 0;
    largest_component_ = std::max(largest_component_, bytes);
  }
}

bool Rivals::Include(std::string_view name, uint64_t bytes) const {
  const std::string_view file = FileNameOf(name);
  if (!MayHoldWeights(file)) return false;
  const WeightName owner = OwnerOf(file);
  // Quantisations share their model's name, whatever their folders are called.
  const bool is_quantisation = owner.extension == ".gguf" && NamesAPrecision(file);
  if (is_quantisation && gguf_stems_.contains(StemOf(file))) return true;
  const Place place = PlaceOf(name);
  const auto found = by_home_.find(place.home);
  if (found == by_home_.end()) {
    // A pipeline often comes as one file too, which its size and name tell from an add-on.
    return place.home.empty() && largest_component_ > 0 && !IsAddOn(owner) &&
           (bytes >= largest_component_ / 2 || !place.form_folder.empty());
  }
  const Chosen& chosen = found->second;
  if (const std::string stem = StemOf(file); !stem.empty() && chosen.stems.contains(stem))
    return true;
  if (IsCompanion(owner)) return false;
  if (!place.form_folder.empty() && !chosen.form_folders.contains(place.form_folder))
    return owner.extension != ".onnx" || MatchesAnyGlob(kExportedPieces, StemOf(file));
  if (is_companion_alone_ && owner.extension == ".gguf") return true;
  if (is_quantisation && !chosen.is_gguf && chosen.stems.contains("model")) return true;
  const std::string_view loader = LoaderOf(owner);
  if (!loader.empty() && !chosen.loader.empty() && loader != chosen.loader) return false;
  return chosen.is_whole_model && IsWholeModel(file);
}

}  // namespace weightd::sources
