#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace weightd::os {

// The mounts as of one moment.
class Mounts {
 public:
  static Mounts Read();

  // The point of the mount that reading `path` depends on: the first on the way there that has a
  // server, or else the last. Follows links, but never asks a server, which may not answer.
  std::string Of(const std::filesystem::path& path) const;
  // The same, unless that has no server and something in the folder leads to one that has.
  std::string OfFolder(const std::filesystem::path& folder) const;

 private:
  bool HasServer(const std::filesystem::path& point) const;

  std::map<std::filesystem::path, bool> has_server_;
};

}  // namespace weightd::os
