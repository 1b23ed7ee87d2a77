#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "common/os/file.h"

namespace weightd::memory {

// The alarms that stop the clients of mapped versions, at FOLDER/VERSION/UID. Each user has its
// own, since a listener can raise one. They lie beside the sockets, and outlast the daemon.
class Alarms {
 public:
  explicit Alarms(std::filesystem::path folder) : folder_(std::move(folder)) {}

  Result<os::File> Open(const std::string& version, uint32_t user) const;
  // Finds forked children and clients of an earlier daemon too, which hold no lease.
  bool AreHeard(const std::string& version) const;
  void Raise(const std::string& version) const;
  void Remove(const std::string& version) const;
  void RemoveUnheard() const;

 private:
  std::filesystem::path folder_;
};

}  // namespace weightd::memory
