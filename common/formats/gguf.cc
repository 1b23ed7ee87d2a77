// Two counts, typed key-value pairs, tensor descriptions, padding, then the tensors' bytes. Nothing
// gives the header's length, so all of it must be walked.
#include "common/formats/gguf.h"

#include <algorithm>
#include <array>
#include <bit>
#include <boost/json/serialize.hpp>
#include <optional>
#include <utility>

#include "common/base/dtype.h"
#include "common/base/text.h"
#include "common/formats/cursor.h"
#include "common/formats/limits.h"

namespace weightd::formats {
namespace {

constexpr std::string_view kMagic = "GGUF";
constexpr uint64_t kDefaultAlignment = 32;
constexpr uint64_t kLeastDescriptionBytes = 24;

// An array past either bound, such as a vocabulary, is summarised.
constexpr uint64_t kMaxShownElements = 256;
constexpr uint64_t kMaxShownBytes = 4 * kKiB;

// By ggml's id. The gaps are retired ids, some of which other projects have taken over.
// clang-format off
constexpr auto kTensorTypes = std::to_array<std::string_view>({
    /*  0 */ "F32", "F16", "Q4_0", "Q4_1", "", "", "Q5_0", "Q5_1", "Q8_0", "Q8_1",
    /* 10 */ "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "Q8_K", "IQ2_XXS", "IQ2_XS", "IQ3_XXS",
    /* 19 */ "IQ1_S", "IQ4_NL", "IQ3_S", "IQ2_S", "IQ4_XS", "I8", "I16", "I32", "I64", "F64",
    /* 29 */ "IQ1_M", "BF16", "", "", "", "TQ1_0", "TQ2_0", "", "", "", "MXFP4",
    /* 40 */ "NVFP4", "Q1_0", "Q2_0",
});
// clang-format on
// Files used this id for other encodings before ggml gave it to Q2_0.
constexpr uint32_t kContestedType = 42;

Result<std::string_view> TakeString(Cursor& in) { return in.Take(TRY(in.Take<uint64_t>())); }

Result<std::string> TakeName(Cursor& in, std::string_view what) {
  const auto length = TRY(in.Take<uint64_t>());
  TRY(RequireAtMost(length, kMaxNameBytes, what));
  std::string name = ToUtf8(TRY(in.Take(length)));
  TRY(RequireAtMost(name.size(), kMaxNameBytes, what));  // Escapes lengthen it.
  return name;
}

struct ValueType {
  std::string_view name;
  uint64_t least_bytes;
  std::string (*print)(std::string_view bytes);  // Null for the two types whose size varies.
};

template <typename T>
constexpr ValueType Number(std::string_view name) {
  return {name, sizeof(T),
          [](std::string_view bytes) { return fmt::format("{}", Load<T>(bytes)); }};
}

std::string PrintBool(std::string_view byte) { return byte[0] != 0 ? "true" : "false"; }

// By id.
constexpr auto kValueTypes = std::to_array<ValueType>(
    {Number<uint8_t>("u8"), Number<int8_t>("i8"), Number<uint16_t>("u16"), Number<int16_t>("i16"),
     Number<uint32_t>("u32"), Number<int32_t>("i32"), Number<float>("f32"),
     ValueType{"bool", 1, PrintBool}, ValueType{"string", 8, nullptr},
     ValueType{"array", 12, nullptr}, Number<uint64_t>("u64"), Number<int64_t>("i64"),
     Number<double>("f64")});
constexpr const ValueType* kStringType = &kValueTypes[8];
constexpr const ValueType* kArrayType = &kValueTypes[9];

Result<const ValueType*> TakeValueType(Cursor& in) {
  const auto id = TRY(in.Take<uint32_t>());
  if (id >= kValueTypes.size()) return Damaged("a value has the unknown type {}", id);
  return &kValueTypes.at(id);
}

struct Elements {
  const ValueType* type;
  uint64_t count;
};

Result<Elements> TakeArrayStart(Cursor& in, uint64_t depth) {
  TRY(RequireAtMost(depth, kMaxNesting, "the nesting of arrays"));
  const ValueType* type = TRY(TakeValueType(in));
  const auto count = TRY(in.Take<uint64_t>());
  TRY(RequireAtMost(count, kMaxHeaderBytes / type->least_bytes, "the length of an array"));
  return Elements{type, count};
}

// NOLINTBEGIN(misc-no-recursion): TakeArrayStart bounds the depth.
Status Skip(Cursor& in, Elements elements, uint64_t depth) {
  if (elements.type->print != nullptr) return in.Skip(elements.count * elements.type->least_bytes);
  for (uint64_t i = 0; i < elements.count; ++i) {
    TRY(elements.type == kStringType ? in.Skip(TRY(in.Take<uint64_t>()))
                                     : Skip(in, TRY(TakeArrayStart(in, depth + 1)), depth + 1));
  }
  return {};
}

Result<std::string> TakeValue(Cursor& in, const ValueType* type, uint64_t depth);

Result<std::string> TakeJson(Cursor& in, const ValueType* type, uint64_t depth) {
  std::string text = TRY(TakeValue(in, type, depth));
  const bool is_json =
      type == kArrayType ? text.starts_with('[')
                         : type != kStringType && !text.ends_with("nan") && !text.ends_with("inf");
  if (is_json || text.size() > kMaxShownBytes) return text;  // The long ones are never shown.
  return boost::json::serialize(boost::json::string_view(text));
}

Result<std::string> TakeValue(Cursor& in, const ValueType* type, uint64_t depth) {
  if (type == kStringType) return ToUtf8(TRY(TakeString(in)));
  if (type != kArrayType) return type->print(TRY(in.Take(type->least_bytes)));

  const Elements all = TRY(TakeArrayStart(in, ++depth));
  Elements left = all;
  std::string json;
  const auto is_short = [&] {
    return all.count <= kMaxShownElements && json.size() <= kMaxShownBytes;
  };
  for (; left.count > 0 && is_short(); --left.count) {
    json += (json.empty() ? "" : ", ") + TRY(TakeJson(in, all.type, depth));
  }
  if (is_short()) return "[" + json + "]";
  TRY(Skip(in, left, depth));
  return fmt::format("array of {} {}", all.count, all.type->name);
}
// NOLINTEND(misc-no-recursion)

Status CheckVersion(uint32_t version) {
  if (version == 2 || version == 3) return {};
  if (version == 0) return Damaged("its GGUF version is 0");
  if (version == 1) {
    return Fail(Code::kBadFile,
                "GGUF v1 is obsolete; convert the model again or download a newer file");
  }
  if ((version & 0xFFFFU) == 0) {
    return Fail(Code::kBadFile,
                "this is a big-endian GGUF; use a little-endian build of the model");
  }
  return Fail(Code::kBadFile,
              "this is GGUF version {}, and weightd reads versions 2 and 3; update weightd, or "
              "serve the file whole with --raw",
              version);
}

Status TakeMetadata(Cursor& in, uint64_t count, Contents& contents) {
  std::vector<std::string> repeated;
  for (uint64_t i = 0; i < count; ++i) {
    std::string key = TRY(TakeName(in, "the length of a metadata key"));
    std::string value = TRY(TakeValue(in, TRY(TakeValueType(in)), 0));
    const auto [entry, is_new] = contents.metadata.try_emplace(std::move(key), std::move(value));
    if (!is_new) repeated.push_back(Quoted(entry->first));
  }
  if (!repeated.empty()) {
    contents.notes.push_back(
        {"repeated-key",
         fmt::format("kept the first value of the repeated metadata {}", ListOf(repeated, 3)),
         "ggml refuses such files; convert the model again"});
  }
  return {};
}

Result<std::optional<uint64_t>> FindCount(const Metadata& metadata, const std::string& key) {
  const auto found = metadata.find(key);
  if (found == metadata.end()) return std::optional<uint64_t>();
  const std::optional<uint64_t> count = ParseNumber(found->second);
  if (!count) return Damaged("{} is {}, which is not a count", key, Quoted(found->second));
  return count;
}

Result<uint64_t> FindAlignment(const Metadata& metadata) {
  const uint64_t alignment =
      TRY(FindCount(metadata, "general.alignment")).value_or(kDefaultAlignment);
  // ggml asks for a power of two, and its specification for a multiple of 8.
  if (alignment == 0 || alignment > UINT32_MAX ||
      (!std::has_single_bit(alignment) && alignment % 8 != 0)) {
    return Damaged("general.alignment cannot be {}", alignment);
  }
  return alignment;
}

Result<std::optional<Contents::Split>> FindSplit(const Metadata& metadata) {
  const uint64_t count = TRY(FindCount(metadata, "split.count")).value_or(0);
  if (count <= 1) return std::optional<Contents::Split>();  // Merging leaves a count of 0 behind.
  TRY(RequireAtMost(count, kMaxFiles, "split.count"));
  const std::optional<uint64_t> number = TRY(FindCount(metadata, "split.no"));
  if (!number || *number >= count) return Damaged("split.no names none of its {} parts", count);
  return std::optional(
      Contents::Split{*number, count, TRY(FindCount(metadata, "split.tensors.count"))});
}

struct Description {
  std::string name;
  std::vector<uint64_t> shape;  // Row-major.
  uint32_t type = 0;
  uint64_t offset = 0;           // From the start of the data.
  std::optional<uint64_t> room;  // Up to the next higher offset, if there is one.
};

Result<Description> TakeDescription(Cursor& in) {
  Description tensor{.name = TRY(TakeName(in, "the length of a tensor's name"))};
  const auto rank = TRY(in.Take<uint32_t>());
  TRY(RequireAtMost(rank, kMaxRank, "a tensor's rank"));
  tensor.shape.resize(rank);
  for (size_t i = rank; i-- > 0;) tensor.shape[i] = TRY(in.Take<uint64_t>());
  tensor.type = TRY(in.Take<uint32_t>());
  tensor.offset = TRY(in.Take<uint64_t>());
  if (!CountElements(tensor.shape) || tensor.offset > INT64_MAX) {
    return Damaged("the shape or offset of tensor {} overflows", Quoted(tensor.name));
  }
  return tensor;
}

void MeasureRoom(std::vector<Description>& tensors) {
  std::vector<uint64_t> offsets(tensors.size());
  std::ranges::transform(tensors, offsets.begin(), &Description::offset);
  if (!std::ranges::is_sorted(offsets)) std::ranges::sort(offsets);
  for (Description& tensor : tensors) {
    const auto next = std::ranges::upper_bound(offsets, tensor.offset);
    if (next != offsets.end()) tensor.room = *next - tensor.offset;
  }
}

// Nothing unless each row is whole blocks.
std::optional<uint64_t> SizeAs(const Dtype& dtype, const Description& tensor) {
  if (!tensor.shape.empty() && tensor.shape.back() % dtype.block_elements != 0) return std::nullopt;
  return PackedBytes(dtype, tensor.shape);
}

// What each id means in this file; null where we do not know.
std::vector<const Dtype*> ResolveTypes(std::span<const Description> tensors, uint64_t alignment) {
  std::vector<const Dtype*> dtypes(kTensorTypes.size());
  std::ranges::transform(kTensorTypes, dtypes.begin(), FindDtype);
  const auto contradicts = [&](const Description& tensor) {
    if (tensor.type != kContestedType) return false;
    const std::optional<uint64_t> bytes = SizeAs(*dtypes[kContestedType], tensor);
    return !bytes || (*bytes > 0 && tensor.room && *tensor.room != RoundUp(*bytes, alignment));
  };
  if (std::ranges::any_of(tensors, contradicts)) dtypes[kContestedType] = nullptr;
  return dtypes;
}

// `rest` is how much of the file lies at and after the tensor's start.
Result<uint64_t> SizeOf(const Description& tensor, const Dtype* dtype, uint64_t rest) {
  if (dtype == nullptr) {
    if (CountElements(tensor.shape) == 0) return uint64_t{0};
    return tensor.room.value_or(std::max<uint64_t>(rest, 1));  // Elements need some bytes.
  }
  const std::optional<uint64_t> bytes = SizeAs(*dtype, tensor);
  if (!bytes) {
    return Damaged("the shape of tensor {} does not fit {}, whose blocks hold {}",
                   Quoted(tensor.name), dtype->name, CountOf(dtype->block_elements, "element"));
  }
  if (tensor.room && *bytes > *tensor.room) {
    return Damaged("tensor {} overlaps another: it needs {} bytes, and the next starts after {}",
                   Quoted(tensor.name), *bytes, *tensor.room);
  }
  return *bytes;
}

Status PlaceTensors(std::vector<Description> tensors, const Reader& file, uint64_t data_start,
                    uint64_t alignment, Contents& contents) {
  MeasureRoom(tensors);
  const std::vector<const Dtype*> dtypes = ResolveTypes(tensors, alignment);
  std::vector<std::string> opaque_names;
  std::vector<std::string> opaque_types;
  contents.tensors.reserve(tensors.size());
  for (Description& tensor : tensors) {
    const Dtype* dtype = tensor.type < dtypes.size() ? dtypes[tensor.type] : nullptr;
    const uint64_t start = data_start + tensor.offset;
    Range range{start, TRY(SizeOf(tensor, dtype, SubtractOrZero(file.size(), start)))};
    // Some writers leave out the last padding, after which an empty tensor would start.
    if (range.bytes == 0 && start <= RoundUp(file.size(), alignment)) {
      range.offset = std::min(start, file.size());
    }
    if (!range.FitsIn(file.size())) return file.Require(range, "tensor " + Quoted(tensor.name));
    if (dtype == nullptr) {
      opaque_names.push_back(tensor.name);
      opaque_types.push_back(fmt::format("ggml type {}", tensor.type));
    }
    contents.tensors.push_back({.name = std::move(tensor.name),
                                .dtype = std::string(dtype != nullptr ? dtype->name : kOpaque),
                                .shape = std::move(tensor.shape),
                                .range = range});
  }
  if (!opaque_names.empty()) contents.notes.push_back(OpaqueNote(opaque_names, opaque_types));
  return {};
}

}  // namespace

bool LooksLikeGguf(std::string_view head) { return head.starts_with(kMagic); }

Result<Contents> ParseGguf(const Reader& file) {
  Cursor in(file, 0, "the header");
  TRY(in.Skip(kMagic.size()));
  TRY(CheckVersion(TRY(in.Take<uint32_t>())));
  const auto tensor_count = TRY(in.Take<uint64_t>());
  const auto metadata_count = TRY(in.Take<uint64_t>());
  TRY(RequireAtMost(tensor_count, kMaxTensors, "the number of tensors"));
  TRY(RequireAtMost(metadata_count, kMaxMetadataEntries, "the metadata's count"));

  Contents contents;
  TRY(TakeMetadata(in, metadata_count, contents));
  const uint64_t alignment = TRY(FindAlignment(contents.metadata));
  contents.split = TRY(FindSplit(contents.metadata));
  contents.metadata.erase("split.no");  // It describes the file, not the model.

  const Range least{in.position(), tensor_count * kLeastDescriptionBytes};
  TRY(file.Require(least, "the shortest possible list of tensors"));
  TRY(RequireRoomToParse(least.bytes));
  std::vector<Description> tensors(tensor_count);
  for (Description& tensor : tensors) tensor = TRY(TakeDescription(in));
  TRY(PlaceTensors(std::move(tensors), file, RoundUp(in.position(), alignment), alignment,
                   contents));
  return contents;
}

}  // namespace weightd::formats
