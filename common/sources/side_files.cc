#include "common/sources/side_files.h"

#include <algorithm>
#include <array>
#include <set>

#include "common/base/text.h"
#include "common/os/fence.h"
#include "common/os/folder.h"
#include "common/sources/choice.h"
#include "common/sources/downloads.h"
#include "common/sources/rivals.h"
#include "common/sources/weight_name.h"

namespace weightd::sources {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kTrimRemedy =
    "leave some out with --exclude, name the file of weights alone, or use --backing map";

// Empty if the name alone does not say.
std::string_view WhyLeftOutByName(const std::string& name) {
  constexpr std::array kLogs = {"*.log", "events.out.tfevents.*", "wandb", "lightning_logs"};
  constexpr std::array kState = {"trainer_state.json", "*_optim_states.pt", "random_states*.pkl"};
  if (name.starts_with('.')) return "a dot file";
  if (IsUnfinished(name)) return "an unfinished download";
  if (IsTrainerCheckpoint(name)) return "a trainer's checkpoint";
  if (MatchesAnyGlob(kLogs, name)) return "a trainer's log";
  const WeightName parsed = ParseWeightName(name);
  const bool is_state = MatchesAnyGlob(kState, name) || IsNumbered(name, "optimizer_") ||
                        (HasWeightExtension(parsed) && IsTrainerState(parsed));
  return is_state ? "a trainer's state" : "";
}

// Libraries save these for their owner alone, and no engine runs without them. The names are
// narrow, since "wandb_config.json" or "api_tokens.json" may hold a secret.
bool IsConfigOrTokenizer(const std::string& name) {
  constexpr std::array kConfigOwners = {
      "adapter",      "feature_extractor", "genai",  "generation", "hf_quant",
      "open_clip",    "openvino",          "ort",    "*processor", "quant",
      "quantization", "quantize",          "router", "scheduler",  "sentence_*",
      "*tokenizer"};
  constexpr std::array kConfigs = {"config.json",      "config_sentence_transformers.json",
                                   "model_index.json", "modules.json",
                                   "params.json",      "chat_template.*",
                                   "*.jinja"};
  constexpr std::array kTokenizers = {
      "tokenizer.json", "tokenizer.*.json",  "tokenizer.model.v?",
      "tokenizer.bin",  "added_tokens.json", "special_tokens_map.json",
      "*vocab*.json",   "vocab*.txt",        "merges.txt",
      "dict.txt",       "bpe.codes",         "normalizer.json",
      "tekken.json",    "*.model",           "*.spm",
      "*.tiktoken"};
  constexpr std::string_view kSuffix = "_config.json";
  if (name.ends_with(kSuffix))
    return MatchesAnyGlob(kConfigOwners, name.substr(0, name.size() - kSuffix.size()));
  return MatchesAnyGlob(kConfigs, name) || MatchesAnyGlob(kTokenizers, name) ||
         ParseWeightName(name).is_index;
}

class FolderWalk {
 public:
  FolderWalk(const Selection& selection, const Source& source, std::optional<uint32_t> group)
      : selection_(selection), source_(source), group_(group), rivals_(selection, source.variant) {}

  Result<SideFiles> Run() && {
    std::set<std::string> indexes;
    for (const Part& part : selection_.weights) {
      if (!part.index.empty()) indexes.insert(part.index);
      // OpenVINO's graph is to its weights what an index is to shards.
      if (selection_.unparsed_format == "openvino")
        indexes.insert(fs::path(part.name).replace_extension(".xml").generic_string());
      chosen_.insert(part.name);
    }
    chosen_.insert(indexes.begin(), indexes.end());
    for (const std::string& index : indexes) TRY(AddFile(index, true));
    if (selection_.is_whole_folder) TRY(AddFolder(""));
    for (const std::string& name : selection_.outside)
      TRY(Leave(name, "outside the sub-folder that --variant picked"));
    return std::move(found_);
  }

 private:
  // `within` is empty, or ends in a slash.
  Status AddFolder(const std::string& within) {
    const fs::path folder = within.empty() ? selection_.folder : selection_.folder / within;
    const std::string subject = Printable(folder.string());
    const fs::path real = TRY(os::RealPath(folder).About(subject));
    const auto holds = [&](const fs::path& inner) {
      return std::ranges::mismatch(real, inner).in1 == real.end();
    };
    if (std::ranges::any_of(entered_, holds)) return Leave(within, "a link to a folder above it");
    TRY(Count());
    entered_.push_back(real);
    const std::vector<std::string> names = TRY(os::ListFolder(folder).About(subject));
    const size_t listing = found_.listings.size();
    found_.listings.push_back({folder});
    for (const std::string& name : names) {
      const std::string_view why = WhyLeftOutByName(name);
      if (why.empty()) found_.listings[listing].names.push_back(name);
      if (chosen_.contains(within + name)) continue;
      const bool is_folder = os::IsFolder(folder / name);
      const std::string path = within + name + (is_folder ? "/" : "");
      if (const std::optional<std::string> glob = FindExclusion(source_, path)) {
        TRY(Leave(path, "excluded by " + Quoted(*glob)));
      } else if (!why.empty()) {
        TRY(Leave(path, why));
      } else {
        TRY(is_folder ? AddFolder(path) : AddFile(path, false));
      }
    }
    entered_.pop_back();
    return {};
  }

  Status AddFile(const std::string& name, bool is_chosen) {
    Part part{selection_.folder / name, name};
    const std::string subject = Printable(part.path.string());
    const Result<os::FileIdentity> seen = os::IdentityAt(part.path);
    if (!is_chosen && rivals_.Include(name, seen.ok() ? seen->bytes : 0)) {
      return Leave(name, "another form of the same weights");
    }
    // An engine would find nothing to read in these at the source either.
    const Result<os::File> file = os::File::Open(part.path);
    if (!file.ok() && file.error().code == Code::kNotFound) return Leave(name, "a dangling link");
    if (!file.ok() && file.error().code == Code::kBadFile) return Leave(name, "not a regular file");
    if (!file.ok()) return Status(file.error()).About(subject);

    const os::FileIdentity identity = TRY(file->Identity().About(subject));
    const std::string file_name = part.path.filename().string();
    const bool is_weights =
        MayHoldWeights(file_name) &&
        (HasKnownFormat(part.path) || file_name.find(".onnx") != std::string::npos);
    if (!is_weights) bytes_ += identity.bytes;
    if (bytes_ > kMaxSideBytes) {
      return Fail(
          Code::kInvalid,
          "{}: with {} ({}), the files beside the weights exceed the {} that a copy may hold; {}",
          Printable(selection_.folder.string()), Quoted(name), FormatSize(identity.bytes),
          FormatSize(kMaxSideBytes), kTrimRemedy);
    }
    part.is_private = !is_weights && !IsConfigOrTokenizer(file_name) && !file->IsReadableBy(group_);
    part.sha256 = RecordedSha256(part.path);
    found_.files.push_back({std::move(part), identity});
    return Count();
  }

  Status Leave(const std::string& name, std::string_view reason) {
    found_.left_out.push_back({name, std::string(reason)});
    return {};
  }

  Status Count() const {
    if (std::max(found_.files.size(), found_.listings.size()) <= kMaxSideFiles) return {};
    return Fail(Code::kInvalid,
                "{}: it has more than the 10,000 {} that a copy may hold beside the weights; {}",
                Printable(selection_.folder.string()),
                found_.files.size() > kMaxSideFiles ? "files" : "folders", kTrimRemedy);
  }

  const Selection& selection_;
  const Source& source_;
  const std::optional<uint32_t> group_;
  const Rivals rivals_;
  std::set<std::string> chosen_;
  std::vector<fs::path> entered_;
  uint64_t bytes_ = 0;
  SideFiles found_;
};

}  // namespace

Result<Listing> Listing::Of(const fs::path& folder) {
  std::vector<std::string> names = TRY(os::ListFolder(folder));
  std::erase_if(names, [](const std::string& name) { return !WhyLeftOutByName(name).empty(); });
  return Listing{folder, std::move(names)};
}

Result<SideFiles> FindSideFiles(const Selection& selection, const Source& source,
                                std::optional<uint32_t> group) {
  return FolderWalk(selection, source, group).Run();
}

}  // namespace weightd::sources
