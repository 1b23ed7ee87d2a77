#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>

#include "common/base/result.h"
#include "common/os/file.h"
#include "common/os/mapping.h"

namespace weightd::memory {

// A new file in the store, filled through a mapping: on huge pages where it can be, and on small
// ones where it must. Threads may fill different ranges at once.
class CopyFile {
 public:
  static Result<std::unique_ptr<CopyFile>> Create(const std::filesystem::path& path,
                                                  uint64_t bytes);

  // Gives `range`, which starts on a huge page boundary, its pages. Only then may it be written.
  Status Allocate(Range range);
  std::byte* data() const { return mapping_.data(); }

  // A read-only handle. This object holds the only writable one.
  Result<os::File> Finish() const { return file_.Reopen(); }

  std::optional<Error> small_pages_because() const;

 private:
  CopyFile(os::File file, os::Mapping mapping)
      : file_(std::move(file)), mapping_(std::move(mapping)) {}

  Status AllocateHugePages(Range range);

  os::File file_;
  os::Mapping mapping_;

  mutable std::mutex mutex_;
  std::optional<Error> small_pages_because_;
};

}  // namespace weightd::memory
