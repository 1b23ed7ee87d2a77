#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "common/base/result.h"

namespace weightd::os {

// A folder of a user's files that appears whole or not at all: it is written under a hidden name
// beside its own, and removed unless it is committed. Modes follow the umask.
//
// While it lives, Ctrl-C and the like make Append fail, and take effect once it has been removed.
// There can be only one. Messages leave out the folder's name.
class NewFolder {
 public:
  // Refuses a path at which there is anything, even a dangling link.
  static Status RequireAbsent(const std::filesystem::path& path);
  // Refuses at once if the drive has no room for `bytes`.
  static Result<NewFolder> Begin(const std::filesystem::path& path, uint64_t bytes);
  NewFolder(NewFolder&&) noexcept;
  ~NewFolder();

  // Starts the next file. `name` may lead through sub-folders, but not out of this one.
  Status AddFile(const std::string& name, bool is_private = false);
  Status Append(std::string_view bytes);
  // Returns once all is on the drive, under a name that nothing else has taken meanwhile.
  Status Commit();

 private:
  struct State;

  explicit NewFolder(std::unique_ptr<State> state);

  Status FinishFile();

  std::unique_ptr<State> state_;
};

}  // namespace weightd::os
