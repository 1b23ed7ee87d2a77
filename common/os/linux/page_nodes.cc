// These are the system calls themselves. libnuma would add a dependency to the client library, and
// a constructor that reads /sys in every process, for the sake of three one-line wrappers.
#include "common/os/page_nodes.h"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "common/os/linux/posix.h"

namespace weightd::os {
namespace {

constexpr size_t kMaskBits = 1024;  // The most nodes that Linux can be built for.
constexpr size_t kWordBits = 64;

// The kernel reads one bit fewer than it is told to.
bool SetPolicy(int mode, const std::vector<uint64_t>& mask) {
  return syscall(SYS_set_mempolicy, mode, mask.data(), kMaskBits + 1) == 0;
}

bool CallMovePages(std::span<const std::byte* const> pages, const int* nodes, int* statuses,
                   int flags) {
  return syscall(SYS_move_pages, 0, pages.size(), pages.data(), nodes, statuses, flags) >= 0;
}

}  // namespace

Status CheckPlacementAllowed() {
  int mode = 0;
  std::vector<uint64_t> mask(kMaskBits / kWordBits);
  if (syscall(SYS_get_mempolicy, &mode, mask.data(), kMaskBits + 1, nullptr, 0) != 0 ||
      !SetPolicy(mode, mask)) {
    return SystemError("call set_mempolicy");
  }
  TRY(FindPages({}));
  return {};
}

PreferredNode::PreferredNode(std::optional<NodeId> node) {
  if (!node || *node >= kMaskBits) return;
  Policy before{.mask = std::vector<uint64_t>(kMaskBits / kWordBits)};
  std::vector<uint64_t> mask = before.mask;
  mask[*node / kWordBits] = uint64_t{1} << (*node % kWordBits);
  if (syscall(SYS_get_mempolicy, &before.mode, before.mask.data(), kMaskBits + 1, nullptr, 0) ==
          0 &&
      SetPolicy(MPOL_PREFERRED, mask)) {
    before_ = std::move(before);
  }
}

PreferredNode::~PreferredNode() {
  if (before_) SetPolicy(before_->mode, before_->mask);
}

Result<std::vector<std::optional<NodeId>>> FindPages(std::span<const std::byte* const> pages) {
  std::vector<int> statuses(pages.size());
  if (!CallMovePages(pages, nullptr, statuses.data(), 0)) return SystemError("call move_pages");
  std::vector<std::optional<NodeId>> nodes(pages.size());
  std::ranges::transform(statuses, nodes.begin(), [](int status) {
    return status < 0 ? std::nullopt : std::optional<NodeId>(status);
  });
  return nodes;
}

Result<std::vector<MoveObstacle>> MovePages(std::span<const std::byte* const> pages, NodeId node) {
  const std::vector<int> nodes(pages.size(), static_cast<int>(node));
  std::vector<int> statuses(pages.size(), -EBUSY);  // A failure ends the call early.
  const bool called =
      CallMovePages(pages, nodes.data(), statuses.data(), MPOL_MF_MOVE_ALL) ||
      (errno == EPERM && CallMovePages(pages, nodes.data(), statuses.data(), MPOL_MF_MOVE));
  if (!called && errno != ENOMEM) return SystemError(fmt::format("move pages to node {}", node));
  std::vector<MoveObstacle> obstacles(pages.size());
  std::ranges::transform(statuses, obstacles.begin(), [&](int status) {
    if (status == -EACCES) return MoveObstacle::kShared;
    return status == -ENOMEM || !called ? MoveObstacle::kNoRoom : MoveObstacle::kBusy;
  });
  return obstacles;
}

}  // namespace weightd::os
