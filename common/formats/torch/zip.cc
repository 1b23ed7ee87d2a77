// Field offsets are those of PKWARE's APPNOTE.TXT, section 4.3.
#include "common/formats/torch/zip.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/formats/cursor.h"
#include "common/formats/limits.h"

namespace weightd::formats::torch {
namespace {

struct Record {
  std::string_view signature;
  uint64_t bytes;  // Of its fixed part.
};
constexpr Record kLocalHeader{kZipMagic, 30};
constexpr Record kDirectoryEntry{"PK\x01\x02", 46};
constexpr Record kEnd{"PK\x05\x06", 22};
constexpr Record kEnd64{"PK\x06\x06", 56};
constexpr Record kEnd64Locator{"PK\x06\x07", 20};

constexpr uint16_t kZip64Extra = 1;
constexpr uint16_t kEncryptedFlag = 1;

struct Directory {
  uint64_t entries;
  Range range;
};

Result<std::string> ReadRecord(const Reader& file, Record record, uint64_t offset) {
  if (Range{offset, record.bytes}.FitsIn(file.size())) {
    std::string bytes = TRY(file.Read({offset, record.bytes}, "a zip record"));
    if (bytes.starts_with(record.signature)) return bytes;
  }
  return Damaged("the zip archive points to a record at byte {}, and none is there", offset);
}

// The end record is followed only by its comment, which may hold the signature too.
size_t FindEndRecord(std::string_view tail) {
  for (size_t end = tail.size(); end >= kEnd.bytes; --end) {
    const std::string_view record = tail.substr(end - kEnd.bytes);
    if (record.starts_with(kEnd.signature) && Load<uint16_t>(record, 20) <= tail.size() - end) {
      return end - kEnd.bytes;
    }
  }
  return std::string_view::npos;
}

Result<Directory> FindDirectory(const Reader& file) {
  const uint64_t reach = std::min(file.size(), kEnd64Locator.bytes + kEnd.bytes + UINT16_MAX);
  const std::string tail = TRY(file.Read({file.size() - reach, reach}, "the zip's end"));
  const size_t at = FindEndRecord(tail);
  if (at == std::string_view::npos) {
    return Fail(Code::kBadFile,
                "truncated: the zip archive stops after {} bytes, without its end record; the "
                "download or copy is incomplete, so fetch it again",
                file.size());
  }
  if (at >= kEnd64Locator.bytes) {
    const std::string_view locator = std::string_view(tail).substr(at - kEnd64Locator.bytes);
    if (locator.starts_with(kEnd64Locator.signature)) {
      const std::string end = TRY(ReadRecord(file, kEnd64, Load<uint64_t>(locator, 8)));
      return Directory{Load<uint64_t>(end, 32), {Load<uint64_t>(end, 48), Load<uint64_t>(end, 40)}};
    }
  }
  return Directory{Load<uint16_t>(tail, at + 10),
                   {Load<uint32_t>(tail, at + 16), Load<uint32_t>(tail, at + 12)}};
}

std::string_view FindExtra(std::string_view extras, uint16_t id) {
  while (extras.size() >= 4) {
    const std::string_view body = extras.substr(4, Load<uint16_t>(extras, 2));
    if (Load<uint16_t>(extras) == id) return body;
    extras.remove_prefix(4 + body.size());
  }
  return {};
}

Result<ZipEntry> TakeEntry(Cursor& directory) {
  const std::string fixed(TRY(directory.Take(kDirectoryEntry.bytes)));
  if (!fixed.starts_with(kDirectoryEntry.signature)) {
    return Damaged("the zip directory breaks off before byte {}", directory.position());
  }
  ZipEntry entry{
      .name = std::string(TRY(directory.Take(Load<uint16_t>(fixed, 28)))),
      .stored = Load<uint16_t>(fixed, 10) == 0 && (Load<uint16_t>(fixed, 8) & kEncryptedFlag) == 0,
      .header_offset = Load<uint32_t>(fixed, 42),
      .bytes = Load<uint32_t>(fixed, 24)};
  uint64_t packed_bytes = Load<uint32_t>(fixed, 20);

  std::string_view wide = FindExtra(TRY(directory.Take(Load<uint16_t>(fixed, 30))), kZip64Extra);
  for (uint64_t* field : {&entry.bytes, &packed_bytes, &entry.header_offset}) {
    if (*field != UINT32_MAX) continue;
    if (wide.size() < sizeof *field) return Damaged("{} lacks its zip64 size", Quoted(entry.name));
    *field = Load<uint64_t>(wide);
    wide.remove_prefix(sizeof *field);
  }
  if (entry.stored && packed_bytes != entry.bytes) {
    return Damaged("the zip entry {} has two sizes", Quoted(entry.name));
  }
  TRY(directory.Skip(Load<uint16_t>(fixed, 32)));
  return entry;
}

}  // namespace

Result<std::vector<ZipEntry>> ReadZipDirectory(const Reader& file) {
  constexpr std::string_view kWhat = "the zip directory";
  const Directory directory = TRY(FindDirectory(file));
  TRY(RequireAtMost(directory.entries, kMaxTensors, "the number of zip entries"));
  TRY(file.Require(directory.range, kWhat));
  Cursor cursor(file, directory.range.offset, kWhat);
  std::vector<ZipEntry> entries;
  while (entries.size() < directory.entries) entries.push_back(TRY(TakeEntry(cursor)));
  return entries;
}

Result<Range> LocateZipEntry(const Reader& file, const ZipEntry& entry) {
  if (!entry.stored) {
    return Fail(Code::kBadFile,
                "the zip entry {} is compressed or encrypted, so it cannot be served in place; "
                "save the checkpoint again with torch.save, or unzip it and repack it with "
                "`zip -0 -r`",
                Quoted(entry.name));
  }
  // Only the local header knows of the padding that aligns the data.
  const std::string header = TRY(ReadRecord(file, kLocalHeader, entry.header_offset));
  const Range data{entry.header_offset + kLocalHeader.bytes + Load<uint16_t>(header, 26) +
                       Load<uint16_t>(header, 28),
                   entry.bytes};
  TRY(file.Require(data, "a zip entry"));
  return data;
}

}  // namespace weightd::formats::torch
