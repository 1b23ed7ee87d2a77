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

namespace weightd::saved {
class Catalog;
}  // namespace weightd::saved

namespace weightd::state {

// Where the catalog outlasts the daemon and the host:
//
//   catalog               names, options and heat
//   changes               how it differs from that, while that is large
//   catalog.damaged-N     one that was set aside
//   descriptors/VERSION   the tensors of a version that has no entry in the store
//
// Every method blocks, and one thread at a time may call them.
class Folder {
 public:
  using Descriptors = std::map<std::string, std::shared_ptr<const sources::Checkpoint>>;

  static Result<std::unique_ptr<Folder>> Open(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }

  // Sets a damaged file aside, and says so. One that is newer, or cannot be read, is an error and
  // stays.
  Result<std::optional<Note>> ReadCatalog(saved::Catalog& catalog) const;
  Result<std::shared_ptr<const sources::Checkpoint>> ReadDescriptors(const std::string& version);

  // Writes what has changed, in one file if `whole`. The catalog never names descriptors that are
  // not there.
  Status Write(const saved::Catalog& catalog, const Descriptors& descriptors, bool whole);

 private:
  Folder(std::filesystem::path path, os::ClaimedFolder descriptors)
      : path_(std::move(path)), descriptors_(std::move(descriptors)) {}

  Status WriteCatalog(const saved::Catalog& catalog, bool whole);
  void RemoveDescriptorsBut(const Descriptors& wanted);

  std::filesystem::path path_;
  os::ClaimedFolder descriptors_;
  std::map<std::string, std::weak_ptr<const sources::Checkpoint>> on_disk_;
  std::string last_written_;
  uint64_t base_ = 0;                        // The checksum of the file `catalog`,
  std::map<std::string, uint64_t> in_base_;  // and that of each entry, if it is large.
};

}  // namespace weightd::state
