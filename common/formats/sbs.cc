// A directory of keyed blobs, at the file's start (V1) or its end (V2). The blob "toc" says which
// of the others are tensors; in files older than that, a key's first character gives its type.
#include "common/formats/sbs.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <unordered_map>
#include <utility>

#include "common/base/dtype.h"
#include "common/base/text.h"
#include "common/formats/cursor.h"

namespace weightd::formats {
namespace {

constexpr std::string_view kSbsMagic = "SBS\n";
constexpr uint64_t kHeaderBytes = 16;
constexpr uint64_t kKeyBytes = 16;
constexpr uint64_t kRangeBytes = 16;
constexpr uint64_t kWordBytes = 4;
constexpr uint64_t kMaxBlobs = 16'384;  // As in gemma.cpp.

constexpr uint64_t Ungrouped(uint64_t n) { return n; }
constexpr uint64_t NuqBytes(uint64_t n) { return 16 * DivideUp(n, 256) + DivideUp(n, 2); }
constexpr uint64_t I8Bytes(uint64_t n) { return n + 4 * DivideUp(n, 128); }
constexpr uint64_t Q4Bytes(uint64_t n) { return 18 * DivideUp(n, 32); }
constexpr uint64_t Mxfp4Bytes(uint64_t n) { return 17 * DivideUp(n, 32); }
// Until February 2025 the tables of centres were padded.
constexpr uint64_t OldNuqBytes(uint64_t n) {
  return RoundUp(16 * DivideUp(n, 256), 64) + DivideUp(n, 2);
}

struct Type {
  uint32_t id;
  std::string_view dtype;
  std::string_view prefix;  // Of its keys in old files.
  uint32_t unit_bytes;      // Grouped types are counted in bytes.
  uint64_t (*units)(uint64_t values) = Ungrouped;
  uint64_t (*old_units)(uint64_t values) = units;
};

constexpr auto kTypes = std::to_array<Type>({
    {1, "F32", "F", 4},
    {2, "BF16", "B", 2},
    {3, "SFP", "$", 1},
    {4, "NUQ", "2", 1, NuqBytes, OldNuqBytes},
    {5, "F64", "", 8},
    {6, "U32", "", 4},
    {7, "U64", "", 8},
    {8, "SBS_I8", "I", 1, I8Bytes},
    {9, "U16", "", 2},
    {10, "U8", "", 1},
    {11, "I8", "", 1},
    {12, "SBS_Q4_0", "", 1, Q4Bytes},
    {13, "SBS_MXFP4", "", 1, Mxfp4Bytes},
});

template <typename Predicate>
const Type* FindType(Predicate matches) {
  const auto found = std::ranges::find_if(kTypes, matches);
  return found == kTypes.end() ? nullptr : &*found;
}

std::string WithoutPadding(std::string_view text) {
  return ToUtf8(text.substr(0, text.find('\0')));
}

struct Header {
  uint32_t blob_count;
  uint64_t file_bytes;
};

Header DecodeHeader(std::string_view bytes) {
  return {Load<uint32_t>(bytes, 4), Load<uint64_t>(bytes, 8)};
}

struct Layout {
  bool is_v2 = false;
  Range directory;
  Range data;
};

Result<Layout> ReadLayout(const Reader& file, std::vector<Note>& notes) {
  Header header = DecodeHeader(TRY(file.Read({0, kHeaderBytes}, "the header")));
  const bool is_v2 = header.blob_count == 0;
  if (is_v2) {
    const std::string last = TRY(file.Read({file.size() - kHeaderBytes, kHeaderBytes}, "the end"));
    header = DecodeHeader(last);
    if (!last.starts_with(kSbsMagic) || header.blob_count == 0) {
      return Fail(Code::kBadFile,
                  "truncated: it does not end with its directory; the download or export is "
                  "incomplete, so fetch it again");
    }
  }
  TRY(RequireAtMost(header.blob_count, kMaxBlobs, "the number of blobs"));
  TRY(file.Require({0, header.file_bytes}, "the data"));
  const uint64_t directory_bytes = header.blob_count * (kKeyBytes + kRangeBytes);
  const uint64_t overhead = (is_v2 ? 2 : 1) * kHeaderBytes + directory_bytes;
  if (header.file_bytes < overhead || (is_v2 && header.file_bytes != file.size())) {
    return Damaged("the header gives the file's size as {}, but it has {} bytes", header.file_bytes,
                   file.size());
  }
  if (header.file_bytes < file.size()) {
    notes.push_back(
        {"trailing-bytes",
         fmt::format("ignored {} after the last blob",
                     CountOf(file.size() - header.file_bytes, "byte")),
         fmt::format("gemma.cpp refuses such files; cut it to {} bytes", header.file_bytes)});
  }
  const uint64_t data_bytes = header.file_bytes - overhead;
  if (is_v2)
    return Layout{true, {kHeaderBytes + data_bytes, directory_bytes}, {kHeaderBytes, data_bytes}};
  return Layout{false, {kHeaderBytes, directory_bytes}, {overhead, data_bytes}};
}

// What the toc says of one tensor.
struct TocRecord {
  uint32_t type_id;
  uint32_t unit_bytes;
  uint32_t units;
  uint32_t rows;
  uint32_t columns;
  float scale;

  // Ids 6 and 7 once meant other types, which their size gives away.
  const Type* type() const {
    return FindType([&](const Type& t) { return t.id == type_id && t.unit_bytes == unit_bytes; });
  }
};

struct Blob {
  std::string key;
  Range range;
  std::optional<TocRecord> record;
};

// In file order.
Result<std::vector<Blob>> ReadDirectory(const Reader& file, const Layout& layout) {
  const std::string directory = TRY(file.Read(layout.directory, "the directory"));
  std::vector<Blob> blobs(directory.size() / (kKeyBytes + kRangeBytes));
  uint64_t end = layout.data.offset;
  for (size_t i = 0; i < blobs.size(); ++i) {
    Blob& blob = blobs[i];
    const size_t range_at = blobs.size() * kKeyBytes + i * kRangeBytes;
    blob.key = WithoutPadding(std::string_view(directory).substr(i * kKeyBytes, kKeyBytes));
    blob.range = {Load<uint64_t>(directory, range_at), Load<uint64_t>(directory, range_at + 8)};
    if (blob.key.empty()) return Damaged("blob {} has no key", i);
    if (blob.range.offset < end)
      return Damaged("blob {} overlaps what is before it", Quoted(blob.key));
    if (!blob.range.FitsIn(layout.data.end())) {
      return Damaged("blob {} ends beyond the data", Quoted(blob.key));
    }
    end = blob.range.end();
  }
  return blobs;
}

// Words: the name's length, the name, then the fields. Later writers may append more fields.
Result<std::pair<std::string, TocRecord>> DecodeRecord(std::string_view bytes) {
  constexpr uint64_t kFieldsBeforeScale = 5;
  const uint64_t words = bytes.size() / kWordBytes;
  const uint64_t name_words = Load<uint32_t>(bytes);
  if (words < 1 + name_words + kFieldsBeforeScale)
    return Damaged("a record of the toc lacks fields");
  const std::string_view fields = bytes.substr((1 + name_words) * kWordBytes);
  const auto word = [&](size_t i) { return Load<uint32_t>(fields, i * kWordBytes); };
  const uint64_t scale_at = kFieldsBeforeScale * kWordBytes;
  const float scale = fields.size() > scale_at ? Load<float>(fields, scale_at) : 1;
  return std::pair(WithoutPadding(bytes.substr(kWordBytes, name_words * kWordBytes)),
                   TocRecord{word(0), word(1), word(2), word(3), word(4), scale});
}

// Gives blobs their records, and returns whether there is a toc.
Result<bool> ReadToc(const Reader& file, std::vector<Blob>& blobs) {
  std::unordered_map<std::string_view, Blob*> by_key;
  for (Blob& blob : blobs) {
    if (!by_key.emplace(blob.key, &blob).second)
      return Damaged("two blobs have the key {}", Quoted(blob.key));
  }
  const auto toc = by_key.find("toc");
  if (toc == by_key.end()) return false;

  const Range range = toc->second->range;
  Cursor in(file, range.offset, "the toc");
  while (in.position() < range.end()) {
    const uint64_t bytes = TRY(in.Take<uint32_t>()) * kWordBytes;
    if (!Range{in.position(), bytes}.FitsIn(range.end())) {
      return Damaged("a record runs past the end of the toc");
    }
    const auto [name, record] = TRY(DecodeRecord(TRY(in.Take(bytes))));
    const auto blob = by_key.find(name);
    if (blob == by_key.end()) return Damaged("the toc lists {}, which has no blob", Quoted(name));
    if (blob->second->record) return Damaged("the toc lists {} twice", Quoted(name));
    blob->second->record = record;
  }
  return true;
}

// Nothing marks the tocs whose names still carry their types, but that all of them do.
bool TocHasPrefixes(std::span<const Blob> blobs) {
  bool any = false;
  for (const Blob& blob : blobs) {
    const Type* type = blob.record ? blob.record->type() : nullptr;
    if (type == nullptr || type->prefix.empty()) continue;
    if (!blob.key.starts_with(type->prefix)) return false;
    any = true;
  }
  return any;
}

const Type* TypeOfPrefix(std::string_view key) {
  return FindType([&](const Type& type) { return type.prefix == key.substr(0, 1); });
}

// gemma.cpp's names start with a small letter, and none of its prefixes is one.
std::string WithoutPrefix(const std::string& key) {
  const bool has_prefix = key.size() > 1 && key[0] >= '!' && key[0] <= 'Z';
  return has_prefix ? key.substr(1) : key;
}

Result<Tensor> TensorFromRecord(const Blob& blob, const TocRecord& record) {
  Tensor tensor{.dtype = std::string(kOpaque),
                .shape = {record.rows, record.columns},
                .range = blob.range,
                .scale = record.scale};
  const std::optional<uint64_t> values = CountElements(tensor.shape);
  if (!values) return Damaged("the shape of tensor {} overflows", Quoted(blob.key));
  if (!std::isfinite(record.scale))
    return Damaged("the scale of tensor {} is not finite", Quoted(blob.key));
  const Type* type = record.type();
  if (type == nullptr) return tensor;

  const uint64_t bytes = uint64_t{record.units} * record.unit_bytes;
  if (bytes != blob.range.bytes) {
    return Damaged("the toc gives tensor {} {} bytes, but its blob has {}", Quoted(blob.key), bytes,
                   blob.range.bytes);
  }
  if (record.units != type->units(*values) && record.units != type->old_units(*values)) {
    return Damaged("tensor {} has {} bytes, which are not {} by {} values of {}", Quoted(blob.key),
                   bytes, record.rows, record.columns, type->dtype);
  }
  tensor.dtype = type->dtype;
  return tensor;
}

Result<Tensor> TensorFromKey(const Blob& blob) {
  const Type* type = TypeOfPrefix(blob.key);
  const uint64_t unit_bytes = type != nullptr ? type->unit_bytes : 1;
  if (blob.range.bytes % unit_bytes != 0) {
    return Damaged("blob {} does not hold a whole number of values", Quoted(blob.key));
  }
  return Tensor{.dtype = std::string(type != nullptr ? type->dtype : kOpaque),
                .shape = {blob.range.bytes / unit_bytes},
                .range = blob.range};
}

}  // namespace

bool LooksLikeSbs(std::string_view head) { return head.starts_with(kSbsMagic); }

Result<Contents> ParseSbs(const Reader& file) {
  Contents contents;
  const Layout layout = TRY(ReadLayout(file, contents.notes));
  std::vector<Blob> blobs = TRY(ReadDirectory(file, layout));
  const bool has_toc = TRY(ReadToc(file, blobs));
  const bool has_prefixes = !has_toc || (!layout.is_v2 && TocHasPrefixes(blobs));
  const auto is_tensor = [&](const Blob& blob) {
    if (!has_toc) return blob.key != "config" && blob.key != "tokenizer";
    return blob.record || (has_prefixes && TypeOfPrefix(blob.key) != nullptr);
  };

  std::vector<std::string> opaque_names;
  std::vector<std::string> opaque_types;
  for (const Blob& blob : blobs) {
    if (!is_tensor(blob)) {
      contents.metadata["blob." + blob.key + ".offset"] = std::to_string(blob.range.offset);
      contents.metadata["blob." + blob.key + ".bytes"] = std::to_string(blob.range.bytes);
      continue;
    }
    Tensor tensor = TRY(blob.record ? TensorFromRecord(blob, *blob.record) : TensorFromKey(blob));
    tensor.name = has_prefixes ? WithoutPrefix(blob.key) : blob.key;
    if (tensor.dtype == kOpaque) {
      opaque_names.push_back(tensor.name);
      opaque_types.push_back(blob.record ? fmt::format("gemma.cpp type {}", blob.record->type_id)
                                         : "prefix " + ToUtf8(blob.key.substr(0, 1)));
    }
    contents.tensors.push_back(std::move(tensor));
  }
  if (!opaque_names.empty()) contents.notes.push_back(OpaqueNote(opaque_names, opaque_types));
  if (!has_toc) {
    contents.notes.push_back(
        {"no-shapes", "the file has no toc, so every tensor is served as a vector"});
  }
  return contents;
}

}  // namespace weightd::formats
