#pragma once

#include "daemon/async/await.h"
#include "daemon/model/inventory.h"

namespace weightd::core {

// Turns hints into heat and reads. A hint for what is locked never leaves the event thread.
class Prefetcher {
 public:
  explicit Prefetcher(Inventory& inventory) : inventory_(inventory) {}

  // Gives the bytes that were cold, once they are read.
  Async<uint64_t> Fetch(Task& task, VersionPtr version, std::vector<memory::Extent> extents);
  // Returns at once. One read runs for each version, and what comes meanwhile is merged.
  void Hint(const VersionPtr& version, std::vector<memory::Extent> extents);
  // The same, but it does not count as a use.
  void Queue(const VersionPtr& version, std::span<const memory::Piece> pieces);
  bool IsReading(const VersionPtr& version) const { return backlog_.contains(version); }

 private:
  std::vector<memory::Piece> NoteUse(const VersionPtr& version,
                                     std::vector<memory::Extent> extents);
  Async<> Drain(Task& task, VersionPtr version);

  Inventory& inventory_;
  std::map<VersionPtr, std::vector<memory::Extent>> backlog_;
};

}  // namespace weightd::core
