#include "client/cli/weights/export_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "common/base/dtype.h"
#include "common/base/text.h"
#include "common/formats/safetensors_layout.h"
#include "common/os/file.h"
#include "common/sources/checkpoint.h"
#include "common/sources/shards.h"
#include "common/sources/weight_name.h"
#include "common/wire/descriptors.h"

namespace weightd::cli {
namespace {

namespace fs = std::filesystem;

using SideFiles = std::vector<sources::SourceFile>;

// Followed by a tensor's name, this is the key of what safetensors cannot say about it.
constexpr std::string_view kTrueTypeKey = "weightd.tensor.";

// One safetensors file: the whole model, or a component of a pipeline.
struct ExportedComponent {
  std::string file_name;
  std::vector<const weightd_tensor*> tensors;
  formats::Metadata metadata;
};
// By what comes before the names of their tensors and metadata: "" or, say, "unet/".
using ExportedComponents = std::map<std::string, ExportedComponent, std::less<>>;

std::string_view TensorName(const weightd_tensor& tensor) {
  return {tensor.name, tensor.name_bytes};
}
bool HasForeignDtype(const weightd_tensor& tensor) {
  return FindSafetensorsDtype(tensor.dtype) == nullptr;
}
bool HasScale(const weightd_tensor& tensor) { return tensor.scale != 1; }

void AddExportNote(ExportPlan& plan, const std::string& message) {
  v1::Note& note = plan.notes.emplace_back();
  note.set_topic("export");
  note.set_message(message);
}

// "unet/" for a tensor of "unet/x.bin" that is named after that folder, or after that file if it is
// one rank's. Otherwise "".
std::string PrefixOf(const weightd_tensor& tensor, const std::string& file) {
  for (std::string prefix : {file + "/", file.substr(0, file.rfind('/') + 1)}) {
    if (TensorName(tensor).starts_with(prefix)) return prefix;
  }
  return "";
}

// Engines look for "model", but for these, each of which has a loader of its own.
std::string SafetensorsNameFor(const fs::path& served) {
  const std::string name = served.filename().string();
  if (name.starts_with("open_clip_")) return "open_clip_model.safetensors";
  for (const char* stem : {"diffusion_pytorch_model", "adapter_model", "consolidated"}) {
    if (name.starts_with(stem)) return fmt::format("{}.safetensors", stem);
  }
  return "model.safetensors";
}

ExportedComponents SplitIntoComponents(const weightd_model* model, const SideFiles& side_files) {
  ExportedComponents components;
  for (size_t i = 0; i < weightd_tensor_count(model); ++i) {
    const weightd_tensor& tensor = *weightd_tensor_at(model, i);
    const std::string file = weightd_file_at(model, tensor.file)->name;
    const std::string prefix = PrefixOf(tensor, file);
    ExportedComponent& component = components[prefix];
    if (component.tensors.empty()) {
      const std::string usual = prefix + SafetensorsNameFor(file);
      const bool is_taken = std::ranges::any_of(
          side_files, [&](const auto& side) { return side.part.name == usual; });
      component.file_name = file.starts_with(prefix) && !is_taken
                                ? usual
                                : fs::path(file).replace_extension(".safetensors").generic_string();
    }
    component.tensors.push_back(&tensor);
  }
  for (size_t i = 0; i < weightd_metadata_count(model); ++i) {
    const weightd_metadata& entry = *weightd_metadata_at(model, i);
    const std::string_view key(entry.key, entry.key_bytes);
    auto owner = components.find(key.substr(0, key.rfind('/') + 1));
    if (owner == components.end()) owner = components.find("");
    if (owner == components.end()) continue;
    owner->second.metadata.emplace(key.substr(owner->first.size()),
                                   std::string_view(entry.value, entry.value_bytes));
  }
  return components;
}

Result<ExportedFile> PlanPacked(std::string_view prefix, ExportedComponent component) {
  std::vector<formats::Tensor> tensors;
  for (const weightd_tensor* tensor : component.tensors) {
    tensors.push_back({.name = std::string(TensorName(*tensor).substr(prefix.size())),
                       .dtype = tensor->dtype,
                       .shape = {tensor->shape, tensor->shape + tensor->rank},
                       .range = {0, tensor->packed_bytes}});
    if (!HasForeignDtype(*tensor) && !HasScale(*tensor)) continue;
    component.metadata[std::string(kTrueTypeKey) + tensors.back().name] =
        fmt::format(R"({{"dtype":"{}","shape":[{}],"scale":{}}})", tensor->dtype,
                    fmt::join(tensors.back().shape, ","), tensor->scale);
  }
  component.metadata.try_emplace("format", "pt");  // transformers insists on one.
  formats::SafetensorsLayout layout = TRY(formats::LayOutSafetensors(tensors, component.metadata));
  ExportedFile file{.name = std::move(component.file_name), .text = std::move(layout.header)};
  for (const size_t i : layout.order) file.tensors.push_back(component.tensors[i]);
  return file;
}

// Returns whether there is any such tensor.
bool NoteTensors(const weightd_model* model, bool (*concerned)(const weightd_tensor&),
                 std::string_view fate, ExportPlan& plan) {
  std::vector<std::string> names;
  for (size_t i = 0; i < weightd_tensor_count(model); ++i) {
    const weightd_tensor& tensor = *weightd_tensor_at(model, i);
    if (concerned(tensor)) names.emplace_back(TensorName(tensor));
  }
  if (names.empty()) return false;
  AddExportNote(plan, fmt::format("{}: {}; the metadata \"{}NAME\" has each one's dtype, shape and "
                                  "scale",
                                  fate, ListOf(names, 3), kTrueTypeKey));
  return true;
}

// All that a copy's folder holds beside the weights.
Result<SideFiles> SideFilesOfCopy(const weightd_model* model) {
  std::set<std::string> weights;
  for (size_t i = 0; i < weightd_file_count(model); ++i) {
    weights.insert(weightd_file_at(model, i)->name);
  }
  std::error_code error;
  fs::path folder = weightd_model_path(model);
  if (!fs::is_directory(folder, error)) {  // Then it is the first file, perhaps in a sub-folder.
    const fs::path name = weightd_file_at(model, 0)->name;
    for (auto steps = std::distance(name.begin(), name.end()); steps > 0; --steps)
      folder = folder.parent_path();
  }
  folder = TRY(os::RealPath(folder).About(Quoted(folder.string())));  // The link may move on.
  SideFiles parts;
  for (fs::recursive_directory_iterator entry(folder, error);
       !error && entry != fs::recursive_directory_iterator(); entry.increment(error)) {
    std::string name = entry->path().lexically_relative(folder).generic_string();
    std::error_code unknown;
    if (entry->is_directory(unknown) || weights.contains(name)) continue;
    const os::FileIdentity identity = TRY(os::IdentityAt(entry->path()).About(Quoted(name)));
    parts.push_back({{entry->path(), std::move(name)}, identity});
  }
  if (!error) return parts;
  return Fail(Code::kSystem, "cannot list {}: {}", Quoted(folder.string()),
              Lowercase(error.message()));
}

// A user's own folder may hold anything, so take what a copy would.
Result<SideFiles> SideFilesOfSource(const v1::Model& about) {
  sources::OpenCheckpoint source = TRY(sources::Open(wire::Decode(about.source())));
  if (source.uncopyable_because) return *source.uncopyable_because;
  return std::move(source.checkpoint.side_files);
}

bool IsCopyWithoutFolder(const v1::Model& about) {
  return about.backing() == v1::BACKING_COPY && about.path().empty();
}

// Such a copy keeps only its weights.
SideFiles BorrowSideFiles(const v1::Model& about, ExportPlan& plan) {
  if (about.has_key()) return {};  // Nothing is published but tensors.
  Result<SideFiles> parts = SideFilesOfSource(about);
  if (!parts.ok()) {
    AddExportNote(
        plan, "it has no side files, since its source cannot be read: " + parts.error().message);
    return {};
  }
  AddExportNote(plan,
                fmt::format("its side files are its source's, as they are now{}",
                            about.dtype().empty() ? "" : ", so config.json gives the old dtype"));
  return *std::move(parts);
}

Result<SideFiles> FindSideFiles(const weightd_model* model, const v1::Model& about,
                                ExportPlan& plan) {
  if (IsCopyWithoutFolder(about)) return BorrowSideFiles(about, plan);
  return about.backing() == v1::BACKING_COPY ? SideFilesOfCopy(model) : SideFilesOfSource(about);
}

bool IndexesWeightsOf(const weightd_model* model, const sources::Part& part) {
  if (!sources::ParseWeightName(part.name).is_index) return false;
  const Result<sources::WeightMap> map = sources::ReadIndex(part.path);
  if (!map.ok()) return false;
  const std::string shard =
      fs::path(part.name).replace_filename(map->front().second).generic_string();
  for (size_t i = 0; i < weightd_file_count(model); ++i) {
    if (weightd_file_at(model, i)->name == shard) return true;
  }
  return false;
}

void PlanSideFiles(const weightd_model* model, SideFiles files, bool with_indexes,
                   ExportPlan& plan) {
  for (sources::SourceFile& file : files) {
    if (!with_indexes && IndexesWeightsOf(model, file.part)) continue;
    std::error_code unknown;
    // A source's file is marked already if a folder above it is closed.
    file.part.is_private |= (fs::status(file.part.path, unknown).permissions() &
                             fs::perms::others_read) == fs::perms::none;
    plan.files.push_back({.name = file.part.name, .copied = std::move(file)});
  }
}

}  // namespace

uint64_t ExportPlan::Bytes() const {
  uint64_t total = 0;
  for (const ExportedFile& file : files) {
    total +=
        file.text.size() + file.mapped.size() + (file.copied ? file.copied->identity.bytes : 0);
    for (const weightd_tensor* tensor : file.tensors) total += tensor->packed_bytes;
  }
  return total;
}

Result<ExportPlan> PlanExport(const weightd_model* model, const v1::Model& about) {
  const std::string_view format = weightd_model_format(model);
  if (weightd_tensor_count(model) == 0 && !sources::IsUnparsedFormat(format)) {
    return Fail(Code::kInvalid,
                "it has no tensors to save as safetensors; copy its source instead");
  }
  ExportPlan plan;
  const bool foreign = NoteTensors(model, HasForeignDtype,
                                   "stored as U8, since safetensors lacks their dtypes", plan);
  const bool scaled =
      NoteTensors(model, HasScale, "stored unscaled, since safetensors has no scales", plan);
  SideFiles side_files = TRY(FindSideFiles(model, about, plan).About("its side files"));
  // Shards need the index that was made for them.
  const bool as_served =
      sources::IsUnparsedFormat(format) ||
      (format == "safetensors" && !foreign && !scaled && !IsCopyWithoutFolder(about));
  if (as_served) {
    for (size_t i = 0; i < weightd_file_count(model); ++i) {
      const weightd_file& file = *weightd_file_at(model, i);
      plan.files.push_back(
          {.name = file.name, .mapped = {static_cast<const char*>(file.data), file.bytes}});
    }
  } else {
    for (auto& [prefix, component] : SplitIntoComponents(model, side_files)) {
      plan.files.push_back(TRY(PlanPacked(prefix, std::move(component))));
    }
  }
  if (format == "gguf" || format == "sbs") {
    AddExportNote(plan, fmt::format("the tensors keep their names from the .{} file, whose config "
                                    "and tokenizer do not become side files",
                                    format));
  }
  PlanSideFiles(model, std::move(side_files), as_served, plan);
  return plan;
}

}  // namespace weightd::cli
