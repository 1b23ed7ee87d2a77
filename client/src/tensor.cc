#include "client/src/tensor.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>

#include "common/base/dtype.h"
#include "common/base/text.h"

namespace weightd::client {
namespace {

constexpr uint64_t kSmallestPage = 4096;

// Nothing when the entry contradicts itself. `dtype` is null for one that only a newer daemon
// knows, whose word is then taken for the element size.
std::optional<uint64_t> CheckedPackedBytes(const TensorEntry& entry, const Dtype* dtype) {
  const std::optional<uint64_t> count = CountElements(entry.shape);
  if (!count || entry.shape.size() != entry.strides.size() ||
      std::ranges::any_of(entry.strides, [](uint64_t stride) { return stride > INT64_MAX; })) {
    return std::nullopt;
  }
  std::optional<uint64_t> packed = entry.range.bytes;
  if (entry.element_bytes != 0) {
    if (SpannedBytes(entry.shape, entry.strides, entry.element_bytes) != entry.range.bytes) {
      return std::nullopt;
    }
    packed = *count * entry.element_bytes;
  } else if (!IsRowMajor(entry.shape, entry.strides)) {
    return std::nullopt;
  }
  return dtype == nullptr || PackedBytes(*dtype, entry.shape) == packed ? packed : std::nullopt;
}

// An engine gives each range to the threads of its node, so a row that none holds would be skipped.
bool RowRangesAreSound(const TensorEntry& entry) {
  if (entry.row_ranges.empty()) return true;
  if (entry.shape.empty()) return false;
  const uint64_t rows = entry.shape.front();
  uint64_t next = 0;
  for (const weightd_row_range& range : entry.row_ranges) {
    if (range.first_row != next || range.row_count > rows - next) return false;
    next += range.row_count;
  }
  return next == rows;
}

// A strided tensor seen as equal runs of adjacent bytes, indexed by its outer dimensions.
class Runs {
 public:
  explicit Runs(const weightd_tensor& tensor) : tensor_(tensor), outer_rank_(tensor.rank) {
    int64_t elements = 1;
    for (; outer_rank_ > 0; --outer_rank_) {
      const uint32_t last = outer_rank_ - 1;
      if (tensor.shape[last] != 1 && tensor.strides[last] != elements) break;
      elements *= tensor.shape[last];
    }
    bytes_ = elements * tensor.element_bytes;
  }

  uint64_t bytes() const { return bytes_; }
  // Runs come in rows along the innermost outer dimension, one step apart.
  uint64_t per_row() const { return tensor_.shape[outer_rank_ - 1]; }
  uint64_t step() const { return tensor_.strides[outer_rank_ - 1] * tensor_.element_bytes; }

  uint64_t OffsetOf(uint64_t run) const {
    uint64_t element = 0;
    for (uint32_t i = outer_rank_; i-- > 0; run /= tensor_.shape[i]) {
      element += run % tensor_.shape[i] * tensor_.strides[i];
    }
    return element * tensor_.element_bytes;
  }

 private:
  const weightd_tensor& tensor_;
  uint32_t outer_rank_;
  uint64_t bytes_;
};

void Gather(const weightd_tensor& tensor, uint64_t offset, std::span<std::byte> buffer) {
  const auto* data = static_cast<const std::byte*>(tensor.data);
  const Runs runs(tensor);
  uint64_t run = offset / runs.bytes();
  uint64_t skip = offset % runs.bytes();
  while (!buffer.empty()) {
    uint64_t from = runs.OffsetOf(run);
    const uint64_t row_end = RoundDown(run, runs.per_row()) + runs.per_row();
    for (; run < row_end && !buffer.empty(); ++run, from += runs.step(), skip = 0) {
      const size_t count = std::min<uint64_t>(runs.bytes() - skip, buffer.size());
      std::memcpy(buffer.data(), data + from + skip, count);
      buffer = buffer.subspan(count);
    }
  }
}

}  // namespace

Result<weightd_tensor> DescribeTensor(const TensorEntry& entry, std::span<const weightd_file> files,
                                      Arena& arena) {
  if (entry.file >= files.size()) {
    return Fail(Code::kProtocol, "tensor {} is in file {}, but the model has {}",
                Quoted(entry.name), entry.file, CountOf(files.size(), "file"));
  }
  const weightd_file& file = files[entry.file];
  if (!entry.range.FitsIn(file.bytes)) {
    return Fail(Code::kProtocol, "tensor {} takes {} bytes at offset {}, outside the {} of {}",
                Quoted(entry.name), entry.range.bytes, entry.range.offset,
                CountOf(file.bytes, "byte"), Quoted(file.name));
  }
  const std::optional<uint64_t> packed_bytes = CheckedPackedBytes(entry, FindDtype(entry.dtype));
  if (!packed_bytes) {
    return Fail(Code::kProtocol, "the dtype, shape and strides of tensor {} do not make its {}",
                Quoted(entry.name), CountOf(entry.range.bytes, "byte"));
  }
  if (!RowRangesAreSound(entry)) {
    return Fail(Code::kProtocol, "the row ranges of tensor {} are not all its rows, in order",
                Quoted(entry.name));
  }
  return weightd_tensor{
      .struct_size = sizeof(weightd_tensor),
      .rank = static_cast<uint32_t>(entry.shape.size()),
      .name = arena.Copy(entry.name),
      .name_bytes = entry.name.size(),
      .dtype = arena.Copy(entry.dtype),
      .data = static_cast<const std::byte*>(file.data) + entry.range.offset,
      .bytes = entry.range.bytes,
      .packed_bytes = *packed_bytes,
      .shape = arena.Copy(entry.shape),
      .strides = arena.Copy(entry.strides),
      .element_bytes = entry.element_bytes,
      .alignment = 1U << std::countr_zero(entry.range.offset | kSmallestPage),
      .contiguous = IsRowMajor(entry.shape, entry.strides) ? 1U : 0U,
      .scale = entry.scale,
      .file = entry.file,
      .offset = entry.range.offset,
      .row_ranges = arena.Copy(entry.row_ranges),
      .row_range_count = entry.row_ranges.size(),
  };
}

Status ReadPacked(const weightd_tensor& tensor, uint64_t offset, std::span<std::byte> buffer) {
  if (!Range{offset, buffer.size()}.FitsIn(tensor.packed_bytes)) {
    return Fail(Code::kInvalid, "cannot read {} at offset {} of tensor {}, which has {}",
                CountOf(buffer.size(), "byte"), offset, Quoted({tensor.name, tensor.name_bytes}),
                tensor.packed_bytes);
  }
  if (buffer.empty()) return {};
  if (tensor.contiguous != 0) {
    std::memcpy(buffer.data(), static_cast<const std::byte*>(tensor.data) + offset, buffer.size());
  } else {
    Gather(tensor, offset, buffer);
  }
  return {};
}

}  // namespace weightd::client
