#include "daemon/memory/extent.h"

#include <algorithm>

namespace weightd::memory {

Layout::Layout(std::vector<uint64_t> file_sizes) : sizes_(std::move(file_sizes)) {
  for (uint32_t file = 0; file < sizes_.size(); ++file) {
    first_segments_.push_back(segments_.size());
    for (uint64_t offset = 0; offset < sizes_[file]; offset += kSegmentBytes) {
      segments_.push_back({file, {offset, std::min(kSegmentBytes, sizes_[file] - offset)}});
    }
  }
}

std::vector<Piece> Layout::Cut(Extent extent) const {
  std::vector<Piece> pieces;
  if (extent.file >= sizes_.size()) return pieces;
  uint64_t offset = extent.range.offset;
  const uint64_t end =
      offset + std::min(extent.range.bytes, SubtractOrZero(sizes_[extent.file], offset));
  while (offset < end) {
    const size_t segment = first_segments_[extent.file] + offset / kSegmentBytes;
    const uint64_t stop = std::min(end, segments_[segment].range.end());
    pieces.push_back({segment, {extent.file, {offset, stop - offset}}});
    offset = stop;
  }
  return pieces;
}

std::vector<Piece> Layout::Cover(std::vector<Extent> extents, uint64_t unit) const {
  std::ranges::sort(extents, {}, [](const Extent& e) { return std::pair(e.file, e.range.offset); });
  std::vector<Extent> merged;
  for (const auto& [file, range] : extents) {
    if (file >= sizes_.size() || range.offset >= sizes_[file] || range.bytes == 0) continue;
    const uint64_t start = RoundDown(range.offset, unit);
    const uint64_t end = RoundUp(range.offset + std::min(range.bytes, sizes_[file]), unit);
    if (merged.empty() || merged.back().file != file || merged.back().range.end() < start) {
      merged.push_back({file, {start, 0}});
    }
    Range& last = merged.back().range;
    last.bytes = std::max(last.bytes, end - last.offset);
  }
  std::vector<Piece> pieces;
  for (const Extent& extent : merged) std::ranges::copy(Cut(extent), std::back_inserter(pieces));
  return pieces;
}

}  // namespace weightd::memory
