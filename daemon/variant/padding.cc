#include "daemon/variant/padding.h"

#include <algorithm>
#include <string>
#include <vector>

#include "common/base/dtype.h"
#include "common/base/text.h"

namespace weightd::variant {
namespace {

constexpr uint64_t kLineBytes = 64;
// Fewer rows fit in the ways of one cache set, or nearly.
constexpr uint64_t kLeastRows = 16;
// Shorter rows hardly compete, and padding could add over a quarter to them.
constexpr uint64_t kLeastRowBytes = 8 * kLineBytes;

// No parser takes this for its own format, and `head` shows what the file is.
constexpr std::string_view kPaddedHead = "weightd padded rows: read with libweightd\n";

bool GainsFromPadding(const formats::Tensor& tensor) {
  if (tensor.shape.size() < 2) return false;
  const uint64_t count = CountElements(tensor.shape).value_or(0);
  const uint64_t columns = tensor.shape.back();
  return count != 0 && count / columns >= kLeastRows &&
         columns * ElementBytes(tensor.dtype) >= kLeastRowBytes;
}

uint64_t NextFreeLine(const Recipe& recipe) {
  return RoundUp(recipe.transfers.empty() ? recipe.head.size() : recipe.transfers.back().end(),
                 kLineBytes);
}

void PadRows(formats::Tensor& tensor, Transfer& transfer) {
  const uint64_t columns = tensor.shape.back();
  const uint64_t pitch =
      (DivideUp(columns * transfer.width, kLineBytes) | 1) * kLineBytes / transfer.width;
  if (pitch == columns) return;
  transfer.rows = transfer.columns / columns;
  transfer.columns = columns;
  transfer.pitch = pitch;
  std::vector<uint64_t> padded_shape = tensor.shape;
  padded_shape.back() = pitch;
  tensor.strides = RowMajorStrides(padded_shape);
  tensor.range.bytes = ((transfer.rows - 1) * pitch + columns) * transfer.width;
}

}  // namespace

void LayOutPadded(std::span<formats::Tensor> tensors, Recipe& recipe) {
  recipe.head = kPaddedHead;
  recipe.has_gaps = true;
  uint64_t end = recipe.head.size();
  for (size_t i = 0; i < tensors.size(); ++i) {
    Transfer& transfer = recipe.transfers[i];
    if (GainsFromPadding(tensors[i])) PadRows(tensors[i], transfer);
    tensors[i].range.offset = transfer.offset = RoundUp(end, kLineBytes);
    end = transfer.end();
  }
}

void CarryBlobs(const sources::Checkpoint& source, sources::Checkpoint& variant, uint32_t file,
                Recipe& recipe) {
  constexpr std::string_view kOffset = "offset";
  const std::string start = source.files[file].part.prefix + "blob.";
  for (auto& [key, value] : variant.metadata) {
    if (!key.starts_with(start) || !key.ends_with(kOffset)) continue;
    const auto size = source.metadata.find(key.substr(0, key.size() - kOffset.size()) + "bytes");
    if (size == source.metadata.end()) continue;
    const uint64_t bytes = ParseNumber(size->second).value_or(0);
    const Transfer blob{.source_file = file,
                        .source_offset = ParseNumber(value).value_or(0),
                        .offset = NextFreeLine(recipe),
                        .columns = bytes,
                        .pitch = bytes};
    value = std::to_string(blob.offset);
    recipe.transfers.push_back(blob);
  }
}

// Kernels read up to a vector beyond a tensor, so the last one has a line after it too.
uint64_t PaddedFileBytes(const Recipe& recipe) { return NextFreeLine(recipe) + kLineBytes; }

Status ExplainPadding(sources::Checkpoint& variant) {
  std::vector<std::string> blocks;
  for (const formats::Tensor& tensor : variant.tensors) {
    if (ElementBytes(tensor.dtype) != 0) continue;
    blocks.push_back(fmt::format("{} ({})", Quoted(tensor.name), tensor.dtype));
  }
  const auto padded = std::ranges::count_if(variant.tensors, GainsFromPadding);
  if (padded == 0) {
    return Fail(Code::kInvalid,
                "--pad-rows finds nothing to pad: it takes matrices of a plain type with at least "
                "{} rows of {} bytes{}; load it without --pad-rows",
                kLeastRows, kLeastRowBytes,
                blocks.empty() ? "" : ", and not blocks such as " + blocks.front());
  }
  variant.notes.push_back(
      {"variant",
       fmt::format("the rows of {} are an odd number of cache lines apart, in files that only "
                   "clients of the library can read",
                   CountOf(padded, "tensor")),
       "for an engine that opens a path, load it without --pad-rows"});
  if (!blocks.empty()) {
    variant.notes.push_back(
        {"padding", "left packed, as strides cannot describe blocks: " + ListOf(blocks, 3)});
  }
  return {};
}

}  // namespace weightd::variant
