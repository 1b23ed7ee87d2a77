#include "daemon/load/manifest.h"

#include <cmath>
#include <numeric>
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

uint64_t Manifest::Bytes() const {
  uint64_t bytes = 0;
  for (const formats::Tensor& tensor : tensors_) bytes += tensor.range.bytes;
  return bytes;
}

std::vector<size_t> Manifest::UploadOrder() const {
  if (!as_files_) return formats::AlignedOrder(tensors_);
  std::vector<size_t> order(tensors_.size());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Status Manifest::NameFiles(const std::string& location, sources::Checkpoint& checkpoint) {
  constexpr size_t kMostFiles = 64;
  constexpr size_t kLongestName = 255;
  constexpr uint64_t kLargestFile = INT64_MAX / kMostFiles;
  if (tensors_.size() > kMostFiles)
    return Fail(Code::kInvalid, "at most {} files can be published together", kMostFiles);
  for (formats::Tensor& tensor : tensors_) {
    const std::string& name = tensor.name;
    if (name.empty() || name.size() > kLongestName || name.starts_with('.') ||
        name.find_first_of("/\\") != std::string::npos || Printable(name) != name) {
      return Fail(Code::kInvalid, "{} cannot name a published file; give one such as model.onnx",
                  Quoted(name));
    }
    if (tensor.range.bytes == 0 || tensor.range.bytes > kLargestFile)
      return Fail(Code::kInvalid, "the file {} is empty or too large; leave it out", Quoted(name));
    tensor.file = static_cast<uint32_t>(checkpoint.files.size());
    checkpoint.files.push_back({{location, name}, {.bytes = tensor.range.bytes}});
  }
  return {};
}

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
  sources::Checkpoint checkpoint{.format = as_files_ ? "files" : "safetensors"};
  std::string header;
  if (as_files_) {
    TRY(NameFiles(location, checkpoint));
  } else {
    formats::SafetensorsLayout layout = TRY(formats::LayOutSafetensors(tensors_, metadata_));
    checkpoint.files = {{{location, kPublishedFile}, {.bytes = layout.file_bytes}}};
    header = std::move(layout.header);
  }
  checkpoint.entry = checkpoint.files.front().part.name;
  checkpoint.prepared_bytes = checkpoint.Bytes() - header.size();
  checkpoint.tensors = std::move(tensors_);
  checkpoint.metadata = std::move(metadata_);
  return std::unique_ptr<memory::Supply>(std::make_unique<memory::UploadSupply>(
      std::move(checkpoint), std::move(header), std::move(upload)));
}

}  // namespace weightd::core
