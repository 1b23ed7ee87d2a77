// Parts of a model's files, and the segments that they fall into.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "common/base/size.h"
#include "common/os/mapping.h"

namespace weightd::memory {

// The unit of residency, heat and locking. A file's last segment may be shorter.
inline constexpr uint64_t kSegmentBytes = 16 * kMiB;

struct Extent {
  uint32_t file = 0;
  Range range;

  bool operator==(const Extent&) const = default;
};

// The part of an extent that lies in one segment.
struct Piece {
  size_t segment = 0;
  Extent extent;
};

// How files of certain sizes are cut into segments.
class Layout {
 public:
  explicit Layout(std::vector<uint64_t> file_sizes);

  std::span<const uint64_t> file_sizes() const { return sizes_; }
  std::span<const Extent> segments() const { return segments_; }

  // Whatever of `extent` lies outside the files is ignored.
  std::vector<Piece> Cut(Extent extent) const;
  // Widened to whole multiples of `unit`, in order, and with no byte twice.
  std::vector<Piece> Cover(std::vector<Extent> extents, uint64_t unit = os::kHugePageBytes) const;

 private:
  std::vector<uint64_t> sizes_;
  std::vector<size_t> first_segments_;
  std::vector<Extent> segments_;
};

}  // namespace weightd::memory
