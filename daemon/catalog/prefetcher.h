#pragma once

#include <map>
#include <memory>
#include <vector>

#include "daemon/catalog/context.h"
#include "daemon/catalog/sampler.h"

namespace weightd::catalog {

// Turns hints into heat and reads. A hint for what is locked never leaves the catalog's thread.
class Prefetcher {
 public:
  Prefetcher(Context& context, Sampler& sampler) : context_(context), sampler_(sampler) {}

  // Gives `done` the bytes that were cold, once they are read. `job` cancels.
  void Fetch(const std::shared_ptr<Version>& version, std::vector<memory::Extent> extents,
             std::shared_ptr<const memory::Job> job, Done<uint64_t> done);

  // Returns at once. One read runs for each version, and hints that come meanwhile are merged.
  void Hint(const std::shared_ptr<Version>& version, std::vector<memory::Extent> extents);

 private:
  std::vector<memory::Piece> NoteUse(Version& version, std::vector<memory::Extent> extents);
  void Drain(const std::shared_ptr<Version>& version);

  Context& context_;
  Sampler& sampler_;
  // Has an entry while a read runs for that version.
  std::map<std::shared_ptr<Version>, std::vector<memory::Extent>> backlog_;
};

}  // namespace weightd::catalog
