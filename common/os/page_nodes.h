// Steers, finds and moves this process's pages among NUMA nodes. Several of the kernel's calls
// report success having done nothing, so only FindPages says where a page is.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "common/base/numa_policy.h"
#include "common/base/result.h"

namespace weightd::os {

// Fails where the kernel lacks the calls below, or a container forbids them.
Status CheckPlacementAllowed();

// While it lives, pages that the calling thread brings into being come from `node`, or from another
// if that has none free. Binding would be exact, but a full node then gets some process killed.
class PreferredNode {
 public:
  explicit PreferredNode(std::optional<NodeId> node);  // Nothing leaves the thread as it is.
  PreferredNode(const PreferredNode&) = delete;
  PreferredNode& operator=(const PreferredNode&) = delete;
  ~PreferredNode();

 private:
  struct Policy {
    int mode = 0;
    std::vector<uint64_t> mask;
  };

  std::optional<Policy> before_;
};

// The node of each page; nothing for one that is not in our page tables. Faults nothing in.
Result<std::vector<std::optional<NodeId>>> FindPages(std::span<const std::byte* const> pages);

// Why a page would still be where it was.
enum class MoveObstacle : uint8_t {
  kBusy,    // Under I/O, pinned by a driver, or not reached.
  kShared,  // Another process maps it, and we lack CAP_SYS_NICE.
  kNoRoom,
};

// Tries once to move the pages, huge and locked ones too, and gives for each what to blame should
// it turn out to have stayed. Reclaims cache on `node` if it must, but never gets a process killed.
Result<std::vector<MoveObstacle>> MovePages(std::span<const std::byte* const> pages, NodeId node);

}  // namespace weightd::os
