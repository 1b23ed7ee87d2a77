// Which processes map a file, as far as the caller's own rights let it see.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "common/os/file.h"

namespace weightd::os {

struct Mapper {
  uint32_t process_id = 0;
  uint32_t user_id = 0;
  std::string command;  // With its arguments. May hold any bytes.
  // Of the files. A part that is mapped twice counts once.
  uint64_t mapped_bytes = 0;
  // In its page tables, and not copied. The kernel counts a page for each mapping that touched it,
  // so these two are cut to `mapped_bytes`.
  uint64_t shared_bytes = 0;
  uint64_t huge_bytes = 0;
  uint64_t private_bytes = 0;  // Copied on write.
  uint64_t other_anonymous_bytes = 0;
};

struct Mappers {
  std::vector<Mapper> found;  // By process id.
  uint32_t denied_count = 0;  // Processes whose mappings we may not read.
  bool some_hidden = false;   // Other users' processes are not even listed.
  bool guessed = false;       // A file could not be opened, so its mappers may have been missed.
};

// Goes by the files' identity, so it sees through links, renames and mount namespaces. Reads none
// of their content. Leaves out this process, and the one that is `ignored`.
Result<Mappers> FindMappers(std::span<const std::filesystem::path> files, uint32_t ignored);

// Whether another process maps one of `files`. Fails if that might be one which we cannot see.
Result<bool> IsMappedElsewhere(std::span<const File* const> files);

}  // namespace weightd::os
