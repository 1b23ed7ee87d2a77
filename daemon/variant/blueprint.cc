#include "daemon/variant/blueprint.h"

#include <algorithm>
#include <array>
#include <span>

#include "common/base/dtype.h"
#include "common/base/text.h"
#include "common/formats/safetensors_layout.h"
#include "daemon/variant/model_folder.h"
#include "daemon/variant/narrowing.h"
#include "daemon/variant/padding.h"
#include "daemon/variant/refusals.h"

namespace weightd::variant {
namespace {

using formats::Tensor;
using sources::Checkpoint;

// All but where it goes. Makes `tensor` packed, and of its new dtype.
Transfer BeginTransfer(Tensor& tensor, const std::string& dtype) {
  Transfer transfer{.source_file = tensor.file, .source_offset = tensor.range.offset};
  const uint64_t width = ElementBytes(tensor.dtype);
  if (width == 0) {
    transfer.columns = transfer.pitch = tensor.range.bytes;
    return transfer;
  }
  transfer.source_width = transfer.width = width;
  transfer.columns = transfer.pitch = *CountElements(tensor.shape);
  if (!tensor.strides.empty() && !IsRowMajor(tensor.shape, tensor.strides)) {
    for (size_t i = 0; i < tensor.shape.size(); ++i) {
      if (tensor.shape[i] == 1) continue;
      transfer.shape.push_back(tensor.shape[i]);
      transfer.source_strides.push_back(tensor.strides[i]);
    }
  }
  const std::optional<Float> from = FindFloat(tensor.dtype);
  const std::optional<Float> to = FindFloat(dtype);
  if (from && to && from != to) {
    transfer.conversion = Conversion{*from, *to};
    transfer.width = BytesOf(*to);
    tensor.dtype = dtype;
  }
  tensor.strides.clear();
  tensor.range.bytes = transfer.columns * transfer.width;
  return transfer;
}

// What the header of the first file with this prefix says. Later shards say only the format.
formats::Metadata MetadataFor(Checkpoint& variant, const std::string& prefix, bool first) {
  // These frameworks name and orient their tensors differently, so "pt" would be untrue.
  constexpr std::array kForeign = {"tf", "flax", "mlx"};
  std::string& format = variant.metadata[prefix + "format"];
  if (std::ranges::count(kForeign, format) == 0) format = "pt";
  formats::Metadata metadata = {{"format", format}};
  for (auto entry = variant.metadata.lower_bound(prefix);
       first && entry != variant.metadata.end() && entry->first.starts_with(prefix); ++entry) {
    metadata.emplace(entry->first.substr(prefix.size()), entry->second);
  }
  return metadata;
}

// `recipe` has a transfer for each of `tensors`.
Status LayOutAsSafetensors(Checkpoint& variant, size_t index, std::span<Tensor> tensors,
                           Recipe& recipe) {
  sources::SourceFile& file = variant.files[index];
  const std::string& prefix = file.part.prefix;
  const bool first = index == 0 || variant.files[index - 1].part.prefix != prefix;
  for (Tensor& tensor : tensors) tensor.name.erase(0, prefix.size());
  formats::SafetensorsLayout layout =
      TRY(formats::LayOutSafetensors(tensors, MetadataFor(variant, prefix, first)));
  for (size_t i = 0; i < tensors.size(); ++i) {
    tensors[i].name.insert(0, prefix);
    recipe.transfers[i].offset = tensors[i].range.offset;
  }
  recipe.head = std::move(layout.header);
  file.identity.bytes = layout.file_bytes;
  return {};
}

Checkpoint BeginCheckpoint(const sources::OpenCheckpoint& open, const Options& options) {
  const Checkpoint& source = open.checkpoint;
  Checkpoint variant{.format = std::string(options.pad_rows ? kPaddedFormat : "safetensors"),
                     .default_name = source.default_name,
                     .pointer = source.pointer,
                     .tensors = source.tensors,
                     .metadata = source.metadata,
                     .notes = source.notes};
  variant.files = NameWeightFiles(open, variant.format);
  if (!source.entry.empty() && variant.files.size() == 1) {
    variant.entry = variant.files[0].part.name;
  }
  // The variant has none, and the note would say that engines refuse it.
  std::erase_if(variant.notes, [](const Note& note) { return note.topic == "trailing-bytes"; });
  if (source.format == "gguf" && !options.pad_rows) {
    variant.notes.push_back(
        {"variant",
         "it is safetensors with the tensor names of a GGUF, for clients of the library; neither "
         "llama.cpp nor transformers can load it",
         "for llama.cpp, convert it with llama-quantize and load the result"});
  }
  return variant;
}

void NoteWhatStaysWide(const Options& options, Checkpoint& variant) {
  std::vector<std::string> names;
  for (const Tensor& tensor : variant.tensors) {
    if (!options.dtype.empty() && FindFloat(tensor.dtype) && tensor.dtype != options.dtype)
      names.push_back(tensor.name);
  }
  if (names.empty()) return;
  variant.notes.push_back(
      {"dtype",
       fmt::format("kept wider than {}, as its engine would: {}; --narrow-all converts those too",
                   options.dtype, ListOf(names, 3))});
}

}  // namespace

Result<Blueprint> DrawBlueprint(const sources::OpenCheckpoint& source, const Options& options) {
  TRY(RequireSensible(source.checkpoint, options));
  Blueprint blueprint{BeginCheckpoint(source, options)};
  Checkpoint& variant = blueprint.checkpoint;
  std::ranges::stable_sort(variant.tensors, {}, &Tensor::file);
  const std::vector<std::string> dtypes =
      TRY(ChooseDtypes(source.checkpoint, variant.tensors, options));

  for (uint32_t index = 0; index < variant.files.size(); ++index) {
    const std::span<Tensor> tensors =
        std::ranges::equal_range(variant.tensors, index, {}, &Tensor::file);
    Recipe& recipe = blueprint.recipes.emplace_back();
    recipe.transfers.reserve(tensors.size());
    for (Tensor& tensor : tensors) {
      const std::string& dtype = dtypes[&tensor - variant.tensors.data()];
      if (dtype != tensor.dtype)
        variant.prepared_bytes += *CountElements(tensor.shape) * ElementBytes(dtype);
      recipe.transfers.push_back(BeginTransfer(tensor, dtype));
    }
    if (options.pad_rows) {
      LayOutPadded(tensors, recipe);
      if (source.checkpoint.format == "sbs") CarryBlobs(source.checkpoint, variant, index, recipe);
      variant.files[index].identity.bytes = PaddedFileBytes(recipe);
    } else {
      TRY(LayOutAsSafetensors(variant, index, tensors, recipe));
    }
    std::erase_if(recipe.transfers, [](const Transfer& transfer) { return transfer.columns == 0; });
    std::ranges::sort(recipe.transfers, {}, &Transfer::offset);
  }
  NoteWhatStaysWide(options, variant);
  if (options.pad_rows) TRY(ExplainPadding(variant));
  TRY(AddSideRecipes(source, options, blueprint));

  for (const Tensor& tensor : variant.tensors) variant.text_bytes += tensor.name.size();
  for (const auto& [key, value] : variant.metadata) variant.text_bytes += key.size() + value.size();
  return blueprint;
}

}  // namespace weightd::variant
