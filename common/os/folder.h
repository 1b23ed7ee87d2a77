#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "common/os/file.h"
#include "common/os/handle.h"

namespace weightd::os {

// Creates the folder, for this user alone, if need be. Refuses a link, and a folder that another
// user owns or can write to.
Result<Handle> EnsureOwnFolder(const std::filesystem::path& given);

// A folder that this process alone manages, until the object or the process ends.
class ClaimedFolder {
 public:
  // Begins as EnsureOwnFolder. Gives kConflict while another process holds the claim.
  static Result<ClaimedFolder> Claim(const std::filesystem::path& path);

  // If the folder has been removed, makes and claims it anew, and says so.
  Result<bool> Renew() const;

  const std::filesystem::path& path() const { return path_; }
  // For the MemoryFiles that are made in it.
  Result<uint64_t> FreeBytes() const;
  Medium medium() const;

  // Lets the members of `group` pass through to what is in it.
  Status OpenTo(uint32_t group) const;
  // Shuts out all others, and with no group, everybody but its owner.
  Status CloseToAllBut(std::optional<uint32_t> group) const;

 private:
  ClaimedFolder(std::filesystem::path path, Handle handle)
      : path_(std::move(path)), handle_(std::move(handle)) {}

  std::filesystem::path path_;
  Handle handle_;
};

// The names in a folder, sorted.
Result<std::vector<std::string>> ListFolder(const std::filesystem::path& path);

// Points `link` at `target` in one step, whether or not it existed.
Status ReplaceLink(const std::filesystem::path& link, const std::filesystem::path& target);

}  // namespace weightd::os
