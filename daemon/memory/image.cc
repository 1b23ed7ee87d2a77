#include "daemon/memory/image.h"

#include <algorithm>

#include "common/os/page_table.h"

namespace weightd::memory {

std::vector<Segment> CutIntoSegments(std::span<const uint64_t> file_sizes) {
  std::vector<Segment> segments;
  for (uint32_t file = 0; file < file_sizes.size(); ++file) {
    for (uint64_t offset = 0; offset < file_sizes[file]; offset += kSegmentBytes) {
      segments.push_back({file, {offset, std::min(kSegmentBytes, file_sizes[file] - offset)}});
    }
  }
  return segments;
}

Result<std::unique_ptr<Image>> Image::Map(std::vector<os::File> files,
                                          std::span<const uint64_t> sizes) {
  std::vector<MappedFile> mapped;
  size_t first_segment = 0;
  for (size_t i = 0; i < files.size(); ++i) {
    os::Mapping mapping = TRY(os::Mapping::Map(files[i], sizes[i], os::Access::kRead));
    mapping.PreferHugePages();
    const os::Medium medium = files[i].medium();
    mapped.push_back({std::move(files[i]), std::move(mapping), medium, first_segment});
    first_segment += DivideUp(sizes[i], kSegmentBytes);
  }
  return std::unique_ptr<Image>(new Image(std::move(mapped), CutIntoSegments(sizes)));
}

Status Image::Populate(size_t segment) {
  TRY(MappingOf(segment).Populate(segments_[segment].range));
  State cold = State::kCold;
  states_[segment].compare_exchange_strong(cold, State::kWarm);
  return {};
}

Status Image::Lock(size_t segment) {
  TRY(MappingOf(segment).Lock(segments_[segment].range));
  states_[segment] = State::kLocked;
  return {};
}

uint64_t Image::LockedBytes() const {
  uint64_t locked = 0;
  for (size_t i = 0; i < segments_.size(); ++i) {
    if (IsLocked(i)) locked += segments_[i].range.bytes;
  }
  return locked;
}

uint64_t Image::ResidentBytes() const {
  uint64_t resident = 0;
  for (size_t i = 0; i < segments_.size(); ++i) {
    const Range range = segments_[i].range;
    const Result<uint64_t> bytes = IsLocked(i) ? range.bytes : MappingOf(i).ResidentBytes(range);
    if (bytes.ok()) resident += *bytes;
  }
  return resident;
}

std::vector<Range> Image::WarmRanges(size_t file) const {
  std::vector<Range> ranges;
  for (size_t i = files_[file].first_segment; i < segments_.size() && segments_[i].file == file;
       ++i) {
    if (states_[i] == State::kCold) continue;
    const Range range = segments_[i].range;
    if (!ranges.empty() && ranges.back().end() == range.offset) {
      ranges.back().bytes += range.bytes;
    } else {
      ranges.push_back(range);
    }
  }
  return ranges;
}

Result<uint64_t> Image::HugeBytes() const {
  if (HugeCapacity() == 0) return uint64_t{0};
  std::vector<const os::Mapping*> mappings;
  mappings.reserve(files_.size());
  for (const MappedFile& file : files_) mappings.push_back(&file.mapping);
  return os::HugeMappedBytes(mappings);
}

uint64_t Image::HugeCapacity() const {
  uint64_t capacity = 0;
  for (size_t i = 0; i < segments_.size(); ++i) {
    if (states_[i] == State::kCold) continue;
    capacity += RoundDown(segments_[i].range.bytes, os::kHugePageBytes);
  }
  return capacity;
}

Result<os::File> Image::Share(size_t file) const {
  const MappedFile& mapped = files_[file];
  // A handle of its own gives the client its own offset, but opening one can wait on a network,
  // and fails once the owner takes our permission away. Mapping needs no offset.
  if (mapped.medium != os::Medium::kRemote) {
    if (Result<os::File> fresh = mapped.file.Reopen(); fresh.ok()) return fresh;
  }
  return mapped.file.Duplicate();
}

Result<bool> Image::IsOpenElsewhere() const {
  for (const MappedFile& mapped : files_) {
    if (TRY(mapped.file.IsOpenElsewhere())) return true;
  }
  return false;
}

}  // namespace weightd::memory
