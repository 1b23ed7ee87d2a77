// Proves where bytes in this process come from, so that they can be named without being read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/os/file.h"

namespace weightd::preload {

// Whether the daemon remembers that a worker of this user has repacked it as it is now.
bool HasBeenRepacked(const os::File& file);

struct Origin {
  std::string file_name;
  std::string file_digest;  // Of all its bytes.
  uint64_t offset = 0;
};

struct MappedFile {
  std::span<const std::byte> bytes;
  std::filesystem::path path;
  uint64_t inode = 0;
  std::string digest;
};

class Origins {
 public:
  // Nothing, unless `bytes` lie in a shared mapping of the whole of a file that can be opened.
  std::optional<Origin> Find(std::span<const std::byte> bytes);
  // Whether each file that was found is still mapped, and has that digest.
  bool AreUnchanged() const;

 private:
  std::vector<MappedFile> files_;
};

}  // namespace weightd::preload
