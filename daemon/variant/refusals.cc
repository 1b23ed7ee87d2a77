#include "daemon/variant/refusals.h"

#include <algorithm>

#include "common/base/dtype.h"
#include "common/base/text.h"
#include "daemon/variant/convert.h"
#include "daemon/variant/model_folder.h"

namespace weightd::variant {
namespace {

// Tied weights double a model at worst. Far beyond that, a small file is claiming memory.
constexpr uint64_t kMostGrowth = 16;
constexpr uint64_t kFreeGrowthBytes = 256 * kMiB;
constexpr uint64_t kMostViewBytes = uint64_t{1} << 56;

Status RequireConvertible(const formats::Tensor& tensor) {
  const std::string_view dtype = tensor.dtype;
  const bool small_float = dtype == "SFP" || (dtype.starts_with('F') && !FindFloat(dtype));
  if (!small_float && ElementBytes(dtype) != 0) return {};
  std::string kind = fmt::format("block-quantised ({})", dtype);
  if (small_float) kind = fmt::format("{}, a small float whose scales are kept elsewhere", dtype);
  if (dtype == kOpaque) kind = "opaque: its encoding is unknown";
  return Fail(Code::kInvalid,
              "--dtype converts only F64, F32, F16 and BF16, and tensor {} is {}; load it without "
              "--dtype, or convert the unquantised model",
              Quoted(tensor.name), kind);
}

Status RequireFitForSafetensors(const formats::Tensor& tensor, const Options& options) {
  const bool scaled = tensor.scale.value_or(1) != 1;
  if (!scaled && FindSafetensorsDtype(tensor.dtype) != nullptr) return {};
  return Fail(Code::kInvalid,
              "{} writes safetensors, which has no place for the {} of tensor {}; load it as it "
              "is, or use --pad-rows, whose descriptors carry that",
              Describe(options),
              scaled ? fmt::format("scale ({})", *tensor.scale) : "dtype " + tensor.dtype,
              Quoted(tensor.name));
}

Status RequireModestGrowth(const sources::Checkpoint& source) {
  const uint64_t stored = std::min(source.Bytes(), kMostViewBytes / kMostGrowth);
  const uint64_t limit = stored * kMostGrowth + kFreeGrowthBytes;
  uint64_t total = 0;
  for (const formats::Tensor& tensor : source.tensors) {
    const uint64_t count = CountElements(tensor.shape).value_or(UINT64_MAX);
    const uint64_t bytes =
        tensor.strides.empty()
            ? tensor.range.bytes
            : CheckedMultiply(count, ElementBytes(tensor.dtype)).value_or(UINT64_MAX);
    if (bytes > limit - total) {
      return Fail(Code::kInvalid,
                  "written out in full, its views and shared tensors, such as {} ({}), would take "
                  "over {} times the {} of its files; load it as it is, or save it without them",
                  Quoted(tensor.name), FormatSize(bytes), kMostGrowth, FormatSize(source.Bytes()));
    }
    total += bytes;
  }
  return {};
}

// Before config.json had a place for them, GPTQ and AWQ kept their settings in these files.
Status RequireNoQuantiserSettings(const sources::Checkpoint& source) {
  for (const sources::SourceFile& file : source.side_files) {
    const std::filesystem::path name = std::filesystem::path(file.part.name).filename();
    if (name != "quantize_config.json" && name != "quant_config.json") continue;
    const auto lies_beside = [&](const sources::SourceFile& weights) {
      return std::filesystem::path(ConfigNameFor(weights.part)).replace_filename(name) ==
             file.part.name;
    };
    if (std::ranges::none_of(source.files, lies_beside)) continue;
    return Fail(Code::kInvalid,
                "--dtype cannot convert a quantised model, and this has a {}; load it without "
                "--dtype, or convert the unquantised model",
                Quoted(file.part.name));
  }
  return {};
}

}  // namespace

Status RequireSensible(const sources::Checkpoint& source, const Options& options) {
  if (source.format == "raw") {
    return Fail(Code::kInvalid, "{} needs tensors, and --raw serves plain bytes; leave one out",
                Describe(options));
  }
  if (source.IsUnparsed()) {
    return Fail(Code::kInvalid, "{} needs tensors, and weightd reads none of {}; load it as it is",
                Describe(options), source.format);
  }
  if (!options.dtype.empty()) {
    TRY(RequireNoQuantiserSettings(source));
    for (const formats::Tensor& tensor : source.tensors) TRY(RequireConvertible(tensor));
  }
  if (!options.pad_rows) {
    for (const formats::Tensor& tensor : source.tensors) {
      TRY(RequireFitForSafetensors(tensor, options));
    }
    if (source.format == "sbs") {
      return Fail(Code::kInvalid,
                  "{} writes safetensors, which has no place for the config and tokenizer of an "
                  ".sbs file; load it as it is, or use --pad-rows, which keeps them",
                  Describe(options));
    }
  }
  return RequireModestGrowth(source);
}

}  // namespace weightd::variant
