#include "common/formats/safetensors_layout.h"

#include <algorithm>
#include <bit>
#include <boost/json.hpp>
#include <numeric>

#include "common/base/dtype.h"
#include "common/formats/limits.h"

namespace weightd::formats {
namespace {

constexpr uint64_t kLayoutPage = 4096;
constexpr uint64_t kBestAlignment = 64;

boost::json::object EntryFor(const Tensor& tensor, uint64_t start) {
  const bool known = FindSafetensorsDtype(tensor.dtype) != nullptr;
  const std::vector<uint64_t> shape = known ? tensor.shape : std::vector{tensor.range.bytes};
  return {{"dtype", known ? tensor.dtype : "U8"},
          {"shape", boost::json::array(shape.begin(), shape.end())},
          {"data_offsets", boost::json::array{start, start + tensor.range.bytes}}};
}

}  // namespace

std::vector<size_t> AlignedOrder(std::span<const Tensor> tensors) {
  std::vector<size_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) {
    return std::countr_zero(tensors[i].range.bytes | kBestAlignment);
  });
  return order;
}

Result<SafetensorsLayout> LayOutSafetensors(std::span<Tensor> tensors, const Metadata& metadata) {
  SafetensorsLayout layout{.order = AlignedOrder(tensors)};
  boost::json::object entries;
  if (!metadata.empty()) {
    boost::json::object& object = entries["__metadata__"].emplace_object();
    for (const auto& [key, value] : metadata) object[key] = value;
  }
  uint64_t data_bytes = 0;
  for (const size_t i : layout.order) {
    Tensor& tensor = tensors[i];
    if (tensor.name == "__metadata__") {
      return Fail(Code::kInvalid, "safetensors reserves the name __metadata__; rename that tensor");
    }
    if (tensor.range.bytes > INT64_MAX - data_bytes) {
      return Fail(Code::kInvalid, "the tensors add up to more than a file can hold");
    }
    entries[tensor.name] = EntryFor(tensor, data_bytes);
    tensor.range.offset = data_bytes;
    data_bytes += tensor.range.bytes;
  }

  std::string json = boost::json::serialize(entries);
  const uint64_t json_bytes =
      RoundUp(sizeof(uint64_t) + json.size(), kLayoutPage) - sizeof(uint64_t);
  if (json_bytes > kMaxHeaderBytes) {
    return Fail(Code::kInvalid, "the names and metadata take {}, and a safetensors header holds {}",
                FormatSize(json_bytes), FormatSize(kMaxHeaderBytes));
  }
  json.resize(json_bytes, ' ');
  for (int shift = 0; shift < 64; shift += 8)
    layout.header += static_cast<char>(json_bytes >> shift);
  layout.header += json;
  for (Tensor& tensor : tensors) tensor.range.offset += layout.header.size();
  layout.file_bytes = layout.header.size() + data_bytes;
  return layout;
}

}  // namespace weightd::formats
