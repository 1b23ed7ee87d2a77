#include "common/formats/torch/storage.h"

#include <algorithm>
#include <array>

#include "common/base/dtype.h"
#include "common/base/text.h"
#include "common/formats/reader.h"

namespace weightd::formats::torch {
namespace {

// Keys and the names of types are short, and are looked at once for every tensor.
constexpr size_t kMaxWordBytes = 255;

// clang-format off
constexpr auto kStorageTypes = std::to_array<ElementType>({
    {"FloatStorage", "F32", 4}, {"BFloat16Storage", "BF16", 2}, {"HalfStorage", "F16", 2},
    {"DoubleStorage", "F64", 8}, {"LongStorage", "I64", 8}, {"IntStorage", "I32", 4},
    {"ShortStorage", "I16", 2}, {"CharStorage", "I8", 1}, {"ByteStorage", "U8", 1},
    {"BoolStorage", "BOOL", 1}, {"UntypedStorage", "U8", 1},
    {"ComplexFloatStorage", "C64", 8}, {"ComplexDoubleStorage", "C128", 16},
    {"QInt8Storage", kOpaque, 1}, {"QUInt8Storage", kOpaque, 1}, {"QInt32Storage", kOpaque, 4},
    {"QUInt4x2Storage", kOpaque, 1}, {"QUInt2x4Storage", kOpaque, 1},

    {"float8_e4m3fn", "F8_E4M3", 1}, {"float8_e4m3fnuz", "F8_E4M3FNUZ", 1},
    {"float8_e5m2", "F8_E5M2", 1}, {"float8_e5m2fnuz", "F8_E5M2FNUZ", 1},
    {"float8_e8m0fnu", "F8_E8M0", 1}, {"float8_e5m3fnu", "F8_E5M3FNU", 1},
    {"float4_e2m1fn_x2", "F4", 1}, {"bcomplex32", "BC32", 4},
    {"float16", "F16", 2}, {"bfloat16", "BF16", 2}, {"float32", "F32", 4}, {"float64", "F64", 8},
    {"int8", "I8", 1}, {"int16", "I16", 2}, {"int32", "I32", 4}, {"int64", "I64", 8},
    {"uint8", "U8", 1}, {"uint16", "U16", 2}, {"uint32", "U32", 4}, {"uint64", "U64", 8},
    {"complex32", "C32", 4}, {"complex64", "C64", 8}, {"complex128", "C128", 16},
    {"bool", "BOOL", 1}, {"bits8", kOpaque, 1}, {"bits16", kOpaque, 2},
    {"bits1x8", kOpaque, 1}, {"bits2x4", kOpaque, 1}, {"bits4x2", kOpaque, 1},
});
// clang-format on

}  // namespace

ElementType FindElementType(Value global) {
  const auto* found = std::ranges::find(kStorageTypes, global.name(), &ElementType::torch_name);
  const bool from_torch = global.module() == "torch" || global.module().starts_with("torch.");
  if (from_torch && found != kStorageTypes.end()) return *found;
  return {global.name().substr(0, kMaxWordBytes), kOpaque, 0};
}

bool IsStorageId(Value value) {
  return value.Is(Value::Kind::kPersistentId) && value[0].text() == "storage";
}

Result<StorageId> ReadStorageId(Value id) {
  const std::string_view key = id[2].text();
  const std::optional<uint64_t> count = id[4].count();
  if (!IsStorageId(id) || key.empty() || key.size() > kMaxWordBytes || !count) {
    return Damaged("a storage is not described by a type, a key and a count");
  }
  return StorageId{key, FindElementType(id[1]), *count, id[5]};
}

Result<Storage> ResolveStorage(Value id, const StorageLocator& locate) {
  const auto [key, type, count, view] = TRY(ReadStorageId(id));
  const Range whole = TRY(locate(key));
  if (type.bytes == 0) return Storage{type, count, whole};
  if (count > whole.bytes / type.bytes) {
    return Damaged("storage {} has {} bytes, too few for {} elements of {}", Quoted(key),
                   whole.bytes, count, type.torch_name);
  }
  Range elements{0, count};
  if (view.Is(Value::Kind::kSequence)) {
    elements = {view[1].count().value_or(UINT64_MAX), view[2].count().value_or(UINT64_MAX)};
    if (!elements.FitsIn(count)) return Damaged("a view reaches outside storage {}", Quoted(key));
  }
  return Storage{type,
                 elements.bytes,
                 {whole.offset + elements.offset * type.bytes, elements.bytes * type.bytes}};
}

}  // namespace weightd::formats::torch
