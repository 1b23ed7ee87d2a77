// The directory of a zip or zip64 archive. Nothing is decompressed.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"
#include "common/formats/reader.h"

namespace weightd::formats::torch {

inline constexpr std::string_view kZipMagic = "PK\x03\x04";

struct ZipEntry {
  std::string name;
  bool stored = false;  // Neither compressed nor encrypted.
  uint64_t header_offset = 0;
  uint64_t bytes = 0;
};

Result<std::vector<ZipEntry>> ReadZipDirectory(const Reader& file);

// Where the entry's bytes lie in the file. Fails unless they are stored as they are.
Result<Range> LocateZipEntry(const Reader& file, const ZipEntry& entry);

}  // namespace weightd::formats::torch
