#include "daemon/catalog/offer.h"

#include <cmath>
#include <unordered_set>

#include "common/base/dtype.h"
#include "common/base/text.h"
#include "common/formats/limits.h"
#include "common/formats/safetensors_layout.h"
#include "daemon/memory/upload_supply.h"

namespace weightd::catalog {
namespace {

constexpr const char* kPublishedFile = "model.safetensors";

Result<formats::Tensor> Accept(const v1::Tensor& offered) {
  formats::Tensor tensor{.name = offered.name(),
                         .dtype = offered.dtype(),
                         .shape = {offered.shape().begin(), offered.shape().end()},
                         .range = {0, offered.bytes()}};
  if (tensor.shape.size() > formats::kMaxRank) {
    return Fail(Code::kInvalid, "it has {} dimensions, and the limit is {}", tensor.shape.size(),
                formats::kMaxRank);
  }
  if (!CountElements(tensor.shape)) return Fail(Code::kInvalid, "its shape is too large");
  if (offered.has_scale()) tensor.scale = offered.scale();
  if (!std::isfinite(tensor.scale.value_or(1)))
    return Fail(Code::kInvalid, "its scale is not finite");
  if (tensor.dtype == kOpaque) return tensor;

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
  if (*bytes == tensor.range.bytes) return tensor;
  return Fail(Code::kInvalid, "its shape and dtype make {} bytes, but it has {}", *bytes,
              tensor.range.bytes);
}

}  // namespace

Status Offer::Add(const v1::Offer& part) {
  for (const v1::Tensor& tensor : part.tensors()) {
    tensors_.push_back(TRY(Accept(tensor).About("tensor " + Quoted(tensor.name()))));
  }
  for (const v1::MetadataPart& entry : part.metadata()) metadata_[entry.key()] += entry.value();
  described_bytes_ += part.ByteSizeLong();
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

v1::Upload Offer::DescribeUpload() const {
  v1::Upload upload;
  for (const size_t i : formats::AlignedOrder(tensors_)) upload.add_order(static_cast<uint32_t>(i));
  return upload;
}

Result<std::unique_ptr<memory::Supply>> Offer::Lay(const std::string& location,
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

}  // namespace weightd::catalog
