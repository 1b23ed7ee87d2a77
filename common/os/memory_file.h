#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>

#include "common/base/numa_policy.h"
#include "common/base/result.h"
#include "common/os/file.h"
#include "common/os/mapping.h"

namespace weightd::os {

// A new file in memory, filled through a mapping: on huge pages where it can be, and on small ones
// where it must. Threads may fill different ranges at once.
class MemoryFile {
 public:
  // It appears at `path` if the platform has_memory_files. Unless the platform moves_pages, `node`
  // is for all of it; otherwise the thread that allocates a range decides.
  static Result<std::unique_ptr<MemoryFile>> Create(const std::filesystem::path& path,
                                                    uint64_t bytes, std::optional<NodeId> node,
                                                    bool is_private = false);

  // Gives `range`, which starts on a huge page boundary, its pages. Only then may it be written.
  Status Allocate(Range range);
  std::byte* data() const { return mapping_.data(); }

  // Gives back its pages under a thread that may yet wake and write, which then does no harm.
  void Abandon() const;

  // A read-only handle. This object holds the only writable one, and is of no more use.
  Result<File> Finish();

  std::optional<Error> small_pages_because() const {
    const std::scoped_lock lock(mutex_);
    return small_pages_because_;
  }

 private:
  MemoryFile(File file, Mapping mapping) : file_(std::move(file)), mapping_(std::move(mapping)) {}

  File file_;
  Mapping mapping_;

  mutable std::mutex mutex_;
  std::optional<Error> small_pages_because_;
};

}  // namespace weightd::os
