#include "common/formats/reader.h"

#include <set>
#include <vector>

#include "common/base/text.h"
#include "common/os/host_memory.h"

namespace weightd::formats {

Status Reader::Require(Range range, std::string_view what) const {
  if (range.FitsIn(size_)) return {};
  if (range.bytes > UINT64_MAX - range.offset) return Damaged("{} ends beyond 2^64", what);
  return Fail(Code::kBadFile,
              "truncated: {} ends at byte {}, but the file has only {}; the download or copy is "
              "incomplete, so fetch it again",
              what, range.end(), size_);
}

Result<std::string> Reader::Read(Range range, std::string_view what) const {
  TRY(Require(range, what));
  if (file_ == nullptr) return std::string(bytes_.substr(range.offset, range.bytes));
  TRY(RequireRoomToParse(range.bytes));
  std::string bytes(range.bytes, '\0');
  if (TRY(file_->ReadAt(range.offset, std::as_writable_bytes(std::span(bytes)))) < range.bytes) {
    return Fail(Code::kBadFile, "it was truncated while being read; try again once it is complete");
  }
  return bytes;
}

Error Damaged(std::string_view cause) {
  return Fail(Code::kBadFile, "{}; the file is damaged, so download or export it again", cause);
}

Status RequireAtMost(uint64_t count, uint64_t limit, std::string_view what) {
  if (count <= limit) return {};
  return Fail(Code::kBadFile,
              "{} is {}, above the limit of {}; no real model comes near that, so the file is "
              "probably damaged",
              what, count, limit);
}

Status RequireRoomToParse(uint64_t bytes) {
  constexpr uint64_t kGrowth = 12;
  if (bytes < 2 * kMiB) return {};
  const Result<os::HostMemory> memory = os::ReadHostMemory();
  if (!memory.ok() || memory->available / kGrowth >= bytes) return {};
  return Fail(Code::kNoRoom, "reading its {} of headers may take {} of memory, and {} is available",
              FormatSize(bytes), FormatSize(bytes * kGrowth), FormatSize(memory->available));
}

Status RequireRoomToGrow(uint64_t held_bytes) {
  const Result<os::HostMemory> memory = os::ReadHostMemory();
  if (!memory.ok() || memory->available >= held_bytes) return {};
  return Fail(Code::kNoRoom,
              "reading its headers may take another {} of memory, and {} is available",
              FormatSize(held_bytes), FormatSize(memory->available));
}

Note OpaqueNote(std::span<const std::string> names, std::span<const std::string> types) {
  const std::set<std::string> distinct(types.begin(), types.end());
  return {"opaque",
          fmt::format("unknown dtype {}: served as opaque bytes in {}",
                      ListOf(std::vector(distinct.begin(), distinct.end())), ListOf(names, 3))};
}

}  // namespace weightd::formats
