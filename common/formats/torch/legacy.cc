// Pickles of a magic number, a version, facts about the system, the object and a list of keys.
// Then, for each key in that list, a count of elements and their bytes.
#include <map>

#include "common/base/text.h"
#include "common/formats/limits.h"
#include "common/formats/torch/containers.h"
#include "common/formats/torch/pickle.h"
#include "common/formats/torch/walk.h"

namespace weightd::formats::torch {
namespace {

constexpr int64_t kVersion = 1001;

using Ranges = std::map<std::string_view, Range>;

Status ReadPreamble(Cursor& cursor) {
  TRY(ReadPickle(cursor));
  if (TRY(ReadPickle(cursor)).root.integer() != kVersion) {
    return Damaged("the version of the legacy format is not {}", kVersion);
  }
  const Pickle system = TRY(ReadPickle(cursor));
  const Value facts = system.root;
  for (size_t i = 0; i < facts.items().size(); i += 2) {
    if (facts[i].text() == "little_endian" && facts[i + 1].integer() == 0) return BigEndian();
  }
  return {};
}

// Only the object's pickle knows how wide each storage's elements are.
Result<std::map<std::string_view, ElementType>> FindTypes(const Pickle& object) {
  std::map<std::string_view, ElementType> types;
  for (const Value id : object.persistent_ids) {
    if (!IsStorageId(id)) continue;
    const StorageId storage = TRY(ReadStorageId(id));
    if (storage.type.bytes == 0) {
      return Fail(Code::kBadFile,
                  "the storage type {} is unknown, and in the legacy format that hides where the "
                  "others lie; save the checkpoint again with a current torch.save",
                  Quoted(storage.type.torch_name));
    }
    types.emplace(storage.key, storage.type);
  }
  return types;
}

Result<Ranges> FindStorages(const Reader& file, uint64_t offset, const Pickle& object, Value keys) {
  TRY(RequireAtMost(keys.items().size(), kMaxTensors, "the number of storages"));
  const std::map<std::string_view, ElementType> types = TRY(FindTypes(object));
  Ranges ranges;
  for (const Value key : keys.items()) {
    const auto type = types.find(key.text());
    if (type == types.end()) return Damaged("storage {} has no type", Quoted(key.text()));
    const Range prefix{offset, sizeof(uint64_t)};
    const auto count = Load<uint64_t>(TRY(file.Read(prefix, "a storage's size")));
    const Range data{prefix.end(), CheckedMultiply(count, type->second.bytes).value_or(UINT64_MAX)};
    TRY(file.Require(data, "a storage"));
    ranges.emplace(type->first, data);
    offset = data.end();
  }
  return ranges;
}

}  // namespace

bool HasLegacyMagic(std::string_view head) {
  constexpr std::string_view kBinary = "\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19";
  constexpr std::string_view kDecimal = "L119547037146038801333356L";
  // The protocol takes two bytes, and from protocol 4 a frame takes nine more.
  return head.starts_with(kDecimal) || (head.starts_with('\x80') && head.find(kBinary) <= 11);
}

Result<Contents> ParseLegacy(const Reader& file) {
  Cursor cursor(file, 0, "the pickle");
  TRY(ReadPreamble(cursor));
  const Pickle object = TRY(ReadPickle(cursor));
  const Pickle keys = TRY(ReadPickle(cursor));
  const Ranges ranges = TRY(FindStorages(file, cursor.position(), object, keys.root));
  return FindTensors(object.root, [&](std::string_view key) -> Result<Range> {
    const auto found = ranges.find(key);
    if (found == ranges.end()) return Damaged("storage {} is missing", Quoted(key));
    return found->second;
  });
}

}  // namespace weightd::formats::torch
