#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "common/base/result.h"
#include "common/base/size.h"
#include "common/os/file.h"
#include "common/os/mapping.h"

namespace weightd::memory {

// The unit of residency and locking. A file's last segment may be shorter.
inline constexpr uint64_t kSegmentBytes = 16 * kMiB;

struct Segment {
  uint32_t file;
  Range range;
};

// The segments of files of these sizes, in order.
std::vector<Segment> CutIntoSegments(std::span<const uint64_t> file_sizes);

// A model's files, mapped into the daemon. Both backings end up as one of these. The daemon never
// reads the mapped bytes itself. Any thread may call any method, one at a time for each segment.
class Image {
 public:
  struct MappedFile {
    os::File file;
    os::Mapping mapping;
    os::Medium medium;
    size_t first_segment;
  };

  static Result<std::unique_ptr<Image>> Map(std::vector<os::File> files,
                                            std::span<const uint64_t> sizes);

  std::span<const MappedFile> files() const { return files_; }
  std::span<const Segment> segments() const { return segments_; }

  // Reads the segment in, on whatever pages the kernel picks: see HugeWarmer.
  Status Populate(size_t segment);
  Status Lock(size_t segment);

  bool IsLocked(size_t segment) const { return states_[segment] == State::kLocked; }
  uint64_t LockedBytes() const;
  // Asks the kernel.
  uint64_t ResidentBytes() const;
  // What was resident when last seen, with neighbours merged. Never blocks.
  std::vector<Range> WarmRanges(size_t file) const;

  Result<uint64_t> HugeBytes() const;
  // The most that HugeBytes could be: the end of a file seldom fills a huge page.
  uint64_t HugeCapacity() const;

  // A read-only handle for one client.
  Result<os::File> Share(size_t file) const;
  // Whether any process but the daemon has one of the files open or mapped. For copies only.
  Result<bool> IsOpenElsewhere() const;

 private:
  enum class State : uint8_t { kCold, kWarm, kLocked };

  Image(std::vector<MappedFile> files, std::vector<Segment> segments)
      : files_(std::move(files)), segments_(std::move(segments)), states_(segments_.size()) {}

  const os::Mapping& MappingOf(size_t segment) const {
    return files_[segments_[segment].file].mapping;
  }

  std::vector<MappedFile> files_;
  std::vector<Segment> segments_;
  std::vector<std::atomic<State>> states_;
};

}  // namespace weightd::memory
