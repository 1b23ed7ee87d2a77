#include "daemon/load/manifest.h"

#include <cmath>
#include <unordered_set>

#include "common/base/dtype.h"
#include "common/base/text.h"
#include "common/formats/limits.h"
#include "common/formats/safetensors_layout.h"
#include "daemon/memory/upload_supply.h"

namespace weightd::core {
namespace {

constexpr const char* kPublishedFile = "model.safetensors";

Status CheckTensor(const formats::Tensor& tensor) {
  if (tensor.shape.size() > formats::kMaxRank) {
    return Fail(Code::kInvalid, "it has {} dimensions, and the limit is {}", tensor.shape.size(),
                formats::kMaxRank);
  }
  if (!CountElements(tensor.shape)) return Fail(Code::kInvalid, "its shape is too large");
  if (!std::isfinite(tensor.scale.value_or(1)))
    return Fail(Code::kInvalid, "its scale is not finite");
  if (tensor.dtype == kOpaque) return {};

  const Dtype* dtype = FindDtype(tensor.dtype);
  if (dtype == nullptr) {
    return Fail(Code::kInvalid,
                "{} is not a dtype of a known size; use one such as BF16, or {} for an encoding of "
                "your own",
                Quoted(tensor.dtype), kOpaque);
  }
  const std::optional<uint64_t> bytes = PackedBytes(*dtype, tensor.shape);
  if (!bytes)
    return Fail(Code::kInvalid, "its shape does not fill whole blocks of {}", tensor.dtype);
  if (*bytes == tensor.range.bytes) return {};
  return Fail(Code::kInvalid, "its shape and dtype make {} bytes, but it has {}", *bytes,
              tensor.range.bytes);
}

}  // namespace

Status Manifest::Add(std::vector<formats::Tensor> tensors, const formats::Metadata& metadata,
                     uint64_t bytes) {
  for (formats::Tensor& tensor : tensors) {
    TRY(CheckTensor(tensor).About("tensor " + Quoted(tensor.name)));
    tensors_.push_back(std::move(tensor));
  }
  for (const auto& [key, value] : metadata) metadata_[key] += value;
  described_bytes_ += bytes;
  if (tensors_.size() <= formats::kMaxTensors && metadata_.size() <= formats::kMaxMetadataEntries &&
      described_bytes_ <= formats::kMaxHeaderBytes) {
    return {};
  }
  return Fail(Code::kInvalid,
              "a model may have {} tensors, {} metadata entries and {} of names and metadata; "
              "publish it in parts",
              formats::kMaxTensors, formats::kMaxMetadataEntries,
              FormatSize(formats::kMaxHeaderBytes));
}

std::vector<size_t> Manifest::UploadOrder() const { return formats::AlignedOrder(tensors_); }

Result<std::unique_ptr<memory::Supply>> Manifest::Lay(const std::string& location,
                                                      os::Connection upload) && {
  if (tensors_.empty()) return Fail(Code::kInvalid, "there is no tensor to publish");
  std::unordered_set<std::string_view> names;
  for (const formats::Tensor& tensor : tensors_) {
    if (names.insert(tensor.name).second) continue;
    return Fail(Code::kInvalid, "two tensors are named {}; rename one", Quoted(tensor.name));
  }
  for (const auto& [key, value] : metadata_) {
    if (!IsUtf8(value)) return Fail(Code::kInvalid, "the metadata {} is not UTF-8", Quoted(key));
  }
  formats::SafetensorsLayout layout = TRY(formats::LayOutSafetensors(tensors_, metadata_));
  sources::Checkpoint checkpoint{
      .format = "safetensors",
      .entry = kPublishedFile,
      .files = {{{location, kPublishedFile}, {.bytes = layout.file_bytes}}},
      .tensors = std::move(tensors_),
      .metadata = std::move(metadata_)};
  return std::unique_ptr<memory::Supply>(std::make_unique<memory::UploadSupply>(
      std::move(checkpoint), std::move(layout.header), std::move(upload)));
}

}  // namespace weightd::core
