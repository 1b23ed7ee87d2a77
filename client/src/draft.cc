#include "client/src/draft.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "client/src/sized_struct.h"
#include "common/base/dtype.h"
#include "common/base/text.h"

namespace weightd::client {
namespace {

// With these, any one description fits in a frame.
constexpr size_t kLongestLabel = 16 * kKiB;
constexpr uint32_t kHighestRank = 32;
// What a struct that was only zeroed is taken to hold: the fields of the first release.
constexpr size_t kFirstNewTensorBytes = offsetof(weightd_new_tensor, scale) + sizeof(float);

Status CheckLabel(std::string_view what, std::string_view text) {
  if (!IsUtf8(text)) return Fail(Code::kInvalid, "its {} is not UTF-8", what);
  if (text.size() <= kLongestLabel) return {};
  return Fail(Code::kInvalid, "its {} is longer than {}", what, FormatSize(kLongestLabel));
}

Result<std::vector<uint64_t>> ReadDimensions(std::string_view what, const int64_t* numbers,
                                             uint32_t rank) {
  if (rank > kHighestRank) {
    return Fail(Code::kInvalid, "it has {} dimensions, and the limit is {}", rank, kHighestRank);
  }
  if (numbers == nullptr && rank != 0) return Fail(Code::kInvalid, "`{}` is null", what);
  if (std::any_of(numbers, numbers + rank, [](int64_t number) { return number < 0; })) {
    return Fail(Code::kInvalid, "`{}` holds a negative number", what);
  }
  return std::vector<uint64_t>(numbers, numbers + rank);
}

// The daemon may know more dtypes than we do, so it judges the rest.
Result<uint64_t> PackedSizeOf(const weightd_new_tensor& given, std::span<const uint64_t> shape) {
  if (!CountElements(shape)) return Fail(Code::kInvalid, "its shape is too large");
  const Dtype* dtype = FindDtype(given.dtype);
  if (dtype == nullptr) return given.bytes;
  if (const std::optional<uint64_t> bytes = PackedBytes(*dtype, shape)) return *bytes;
  if (dtype->block_elements == 1) return Fail(Code::kInvalid, "its shape is too large");
  return Fail(Code::kInvalid, "its shape does not fill whole blocks of {}, which hold {} elements",
              dtype->name, dtype->block_elements);
}

// All but the name.
Result<weightd_tensor> DescribeNew(const weightd_new_tensor& given, Arena& arena) {
  if (given.dtype == nullptr) return Fail(Code::kInvalid, "`dtype` is null");
  TRY(CheckLabel("dtype", given.dtype));
  if (!std::isfinite(given.scale)) return Fail(Code::kInvalid, "its scale is not finite");
  const std::vector<uint64_t> shape = TRY(ReadDimensions("shape", given.shape, given.rank));
  const uint64_t packed = TRY(PackedSizeOf(given, shape));
  const std::vector<uint64_t> strides =
      given.strides != nullptr ? TRY(ReadDimensions("strides", given.strides, given.rank))
                               : RowMajorStrides(shape);
  const bool contiguous = IsRowMajor(shape, strides);
  const uint32_t element_bytes = ElementBytes(given.dtype);
  if (!contiguous && element_bytes == 0) {
    return Fail(Code::kInvalid, "strides cannot step over elements of {}; pack it first",
                Quoted(given.dtype));
  }
  const uint64_t spanned =
      contiguous ? packed : SpannedBytes(shape, strides, element_bytes).value_or(UINT64_MAX);
  if (given.strides == nullptr && given.bytes != packed) {
    return Fail(Code::kInvalid, "its shape and dtype make {} bytes, but it has {}", packed,
                given.bytes);
  }
  if (spanned > std::min<uint64_t>(given.bytes, INT64_MAX)) {
    return Fail(Code::kInvalid, "its elements reach beyond its {}", CountOf(given.bytes, "byte"));
  }
  if (given.data == nullptr && spanned != 0) return Fail(Code::kInvalid, "`data` is null");
  return weightd_tensor{.struct_size = sizeof(weightd_tensor),
                        .rank = given.rank,
                        .dtype = arena.Copy(given.dtype),
                        .data = given.data,
                        .bytes = spanned,
                        .packed_bytes = packed,
                        .shape = arena.Copy(shape),
                        .strides = arena.Copy(strides),
                        .element_bytes = element_bytes,
                        .contiguous = contiguous ? 1U : 0U,
                        .scale = given.scale};
}

}  // namespace

Status Draft::AddTensor(const weightd_new_tensor& given) { return Add(given, false); }

Status Draft::AddFile(const char* name, std::span<const std::byte> bytes) {
  const auto size = static_cast<int64_t>(bytes.size());
  return Add({.struct_size = sizeof(weightd_new_tensor),
              .rank = 1,
              .name = name,
              .dtype = "U8",
              .data = bytes.data(),
              .bytes = bytes.size(),
              .shape = &size},
             true);
}

Status Draft::Add(const weightd_new_tensor& given, bool is_file) {
  if (!tensors_.empty() && is_file != has_files_)
    return Fail(Code::kInvalid, "a model is published as tensors or as files, not as both");
  const size_t size = given.struct_size != 0 ? given.struct_size : kFirstNewTensorBytes;
  const auto known = TRY(ReadSized(given, size, "the tensor's", "WEIGHTD_NEW_TENSOR_INIT"));
  if (known.name == nullptr) return Fail(Code::kInvalid, "the tensor's `name` is null");
  const std::string_view name = known.name_bytes != 0
                                    ? std::string_view(known.name, known.name_bytes)
                                    : std::string_view(known.name);
  const Status named = CheckLabel("name", name);
  Result<weightd_tensor> tensor = named.ok() ? DescribeNew(known, arena_) : named.error();
  if (!tensor.ok()) return std::move(tensor).About("tensor " + Quoted(name)).error();
  if (names_.contains(name)) {
    return Fail(Code::kInvalid, "two tensors are named {}; rename one", Quoted(name));
  }
  tensor->name = arena_.Copy(name);
  tensor->name_bytes = name.size();
  tensors_.push_back(*tensor);
  has_files_ = is_file;
  names_.emplace(tensor->name, name.size());
  return {};
}

Status Draft::AddMetadata(std::string_view key, std::string_view value) {
  TRY(CheckLabel("key", key).About("the metadata " + Quoted(key)));
  if (!IsUtf8(value)) return Fail(Code::kInvalid, "the metadata {} is not UTF-8", Quoted(key));
  if (keys_.contains(key)) {
    return Fail(Code::kInvalid, "the metadata {} was added already", Quoted(key));
  }
  metadata_.push_back({{arena_.Copy(key), key.size()}, {arena_.Copy(value), value.size()}});
  keys_.insert(metadata_.back().key);
  return {};
}

}  // namespace weightd::client
