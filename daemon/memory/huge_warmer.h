#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>

#include "common/base/note.h"
#include "common/base/result.h"
#include "daemon/memory/image.h"

namespace weightd::memory {

// Brings a user's file into the page cache as huge folios. What is already cached on small pages
// stays small by itself, so it is dropped and read again, for as long as that is seen to work.
// Several threads may warm different segments at once.
class HugeWarmer {
 public:
  explicit HugeWarmer(Image& image);
  HugeWarmer(const HugeWarmer&) = delete;
  HugeWarmer& operator=(const HugeWarmer&) = delete;
  ~HugeWarmer();

  Status Warm(size_t segment);

  // Why `small_bytes` did not end up on huge pages, going by what warming met.
  Note ExplainSmallPages(uint64_t small_bytes) const;

 private:
  Status MakeHuge(const Image::MappedFile& mapped, Range rest_of_run);
  bool WorthRereading() const;

  Image& image_;
  std::mutex trial_mutex_;
  std::atomic<uint64_t> huge_ = 0;
  std::atomic<uint64_t> reread_small_ = 0;
  std::atomic<uint64_t> held_by_others_ = 0;
};

}  // namespace weightd::memory
