#pragma once

#include <cstdint>
#include <filesystem>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "common/base/note.h"
#include "common/base/result.h"
#include "common/os/file.h"
#include "common/os/mapping.h"

namespace weightd::memory {

// Copies one file into the store: straight from the drive into huge pages where it can, and
// through the page cache into small ones where it must. Threads may copy different ranges at once.
class Copier {
 public:
  // `source` must outlive the copier.
  static Result<std::unique_ptr<Copier>> Begin(const os::File& source, uint64_t bytes,
                                               const std::filesystem::path& target);

  // `range` starts on a huge page boundary.
  Status Copy(Range range);

  // A read-only handle of the copy. The copier holds the only writable one.
  Result<os::File> Finish() const;

  // Why it could not read directly, or could not get huge pages, if so.
  std::optional<std::string> buffered_because() const;
  std::optional<Error> small_pages_because() const;

 private:
  Copier(const os::File& source, os::File target, os::Mapping mapping)
      : source_(source), target_(std::move(target)), mapping_(std::move(mapping)) {}

  Status AllocateHugePages(Range range);
  Result<size_t> Read(Range range);

  const os::File& source_;
  os::File direct_;
  os::File target_;
  os::Mapping mapping_;

  mutable std::mutex mutex_;
  std::optional<std::string> buffered_because_;
  std::optional<Error> small_pages_because_;
};

}  // namespace weightd::memory
