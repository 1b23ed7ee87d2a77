#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "common/base/note.h"
#include "common/base/result.h"
#include "common/os/folder.h"
#include "common/sources/checkpoint.h"
#include "weightd/saved/saved.pb.h"

namespace weightd::state {

// Where the catalog outlasts the daemon and the host:
//
//   catalog               names, options and heat
//   catalog.damaged-N     one that was set aside
//   descriptors/VERSION   the tensors of a version that has no entry in the store
//
// Every method blocks, and one thread at a time may call them.
class Folder {
 public:
  using Descriptors = std::map<std::string, std::shared_ptr<const sources::Checkpoint>>;

  struct Found {
    std::optional<saved::Catalog> catalog;
    std::optional<Note> damage;
  };

  static Result<std::unique_ptr<Folder>> Open(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }

  // Sets a damaged catalog aside. One that is newer, or cannot be read, is an error and stays.
  Result<Found> ReadCatalog() const;
  Result<std::shared_ptr<const sources::Checkpoint>> ReadDescriptors(const std::string& version);

  // Writes what has changed. The catalog never names descriptors that are not there.
  Status Write(const saved::Catalog& catalog, const Descriptors& descriptors);

 private:
  Folder(std::filesystem::path path, os::ClaimedFolder descriptors)
      : path_(std::move(path)), descriptors_(std::move(descriptors)) {}

  void RemoveDescriptorsBut(const Descriptors& wanted);

  std::filesystem::path path_;
  os::ClaimedFolder descriptors_;
  std::map<std::string, std::weak_ptr<const sources::Checkpoint>> on_disk_;
  std::string last_written_;
};

}  // namespace weightd::state
