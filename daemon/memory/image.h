#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "common/base/result.h"
#include "common/base/size.h"
#include "common/os/file.h"
#include "common/os/mapping.h"
#include "daemon/memory/extent.h"
#include "daemon/memory/placement.h"

namespace weightd::memory {

// A model's files, mapped into the daemon: those of each replica in turn, if it has several. Both
// backings end up as one of these. The daemon never reads the mapped bytes itself. Any thread may
// call any method, one at a time for each segment.
class Image {
 public:
  struct MappedFile {
    os::File file;
    os::Mapping mapping;
    os::Medium medium;
    bool residency_visible;
  };

  static Result<std::unique_ptr<Image>> Map(std::vector<os::File> files, Layout layout);

  std::span<const MappedFile> files() const { return files_; }
  const Layout& layout() const { return layout_; }
  std::span<const Extent> segments() const { return layout_.segments(); }

  // Where pages go as they are read from now on. Never null.
  std::shared_ptr<const Placement> placement() const;
  void set_placement(std::shared_ptr<const Placement> placement);

  // Reads the segment in, on whatever pages the kernel picks: see HugeWarmer.
  Status Populate(size_t segment);
  Status Lock(size_t segment);
  // Locks the segment, or where that is not allowed, marks it as recently used.
  void Hold(size_t segment);
  // Leaves the segment to the page cache.
  void Release(size_t segment);
  // Of all of it. Never waits for a drive.
  void Unlock();
  // Releases all of it, and takes out of the page cache what no other process maps.
  void Discard();

  bool IsLocked(size_t segment) const { return states_[segment] == State::kLocked; }
  uint64_t LockedBytes() const;
  bool was_refused_a_lock() const { return refused_; }
  // Records whether a segment was found whole in memory.
  void Observe(size_t segment, bool warm);
  // What was resident when last seen, with neighbours merged. Never blocks.
  std::vector<Range> WarmRanges(uint32_t file) const { return RangesOf(file, State::kWarm); }
  std::vector<Range> LockedRanges(uint32_t file) const { return RangesOf(file, State::kLocked); }

  Result<uint64_t> HugeBytes() const;
  // The most that HugeBytes could be: the end of a file seldom fills a huge page.
  uint64_t HugeCapacity() const;

  // A read-only handle for one client.
  Result<os::File> Share(size_t file) const;
  // Whether any process but the daemon has one of the files open or mapped.
  Result<bool> IsOpenElsewhere() const;

 private:
  enum class State : uint8_t { kCold, kWarm, kLocked };

  Image(std::vector<MappedFile> files, Layout layout)
      : files_(std::move(files)), layout_(std::move(layout)), states_(segments().size()) {}

  std::vector<Range> RangesOf(uint32_t file, State at_least) const;
  const os::Mapping& MappingOf(size_t segment) const {
    return files_[segments()[segment].file].mapping;
  }

  std::vector<MappedFile> files_;
  Layout layout_;
  std::vector<std::atomic<State>> states_;
  std::atomic<bool> refused_ = false;
  mutable std::mutex placement_mutex_;
  std::shared_ptr<const Placement> placement_ = std::make_shared<Placement>();
};

}  // namespace weightd::memory
