#include "common/os/mounts.h"

#include <algorithm>
#include <array>
#include <deque>

#include "common/os/linux/posix.h"

namespace weightd::os {

namespace fs = std::filesystem;

Mounts Mounts::Read() {
  // Any other kind may have one, so it is better taken for such.
  constexpr auto kLocal = std::to_array<std::string_view>(
      {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "tmpfs", "overlay",
       "squashfs", "erofs", "rootfs"});
  Mounts mounts;
  const Result<std::string> table = ReadKernelFile("/proc/self/mounts");
  // "source POINT TYPE options". Of two at one point, the later covers the earlier.
  for (std::string_view rest = table.ok() ? *table : std::string_view(); !rest.empty();) {
    std::string_view line = TakeUntil(rest, '\n');
    TakeUntil(line, ' ');
    const fs::path point = UnescapeMountPoint(TakeUntil(line, ' '));
    mounts.has_server_[point] = std::ranges::count(kLocal, TakeUntil(line, ' ')) == 0;
  }
  return mounts;
}

// Every path starts at the root, so whatever its kind, it cannot be the end of the search.
bool Mounts::HasServer(const fs::path& point) const {
  const auto mount = has_server_.find(point);
  return mount != has_server_.end() && mount->second && point != "/";
}

std::string Mounts::OfFolder(const fs::path& folder) const {
  constexpr size_t kMostEntries = 2000;
  std::string own = Of(folder);
  if (HasServer(own)) return own;
  std::error_code error;
  size_t seen = 0;
  for (fs::recursive_directory_iterator entry(folder, error), end;
       !error && entry != end && ++seen < kMostEntries; entry.increment(error)) {
    // These go by the listing, and ask nothing of what a link leads to.
    if (!entry->is_symlink(error) && !entry->is_directory(error)) continue;
    if (std::string other = Of(entry->path()); HasServer(other)) return other;
    if (entry->is_symlink(error)) entry.disable_recursion_pending();
  }
  return own;
}

std::string Mounts::Of(const fs::path& path) const {
  constexpr int kMostLinks = 40;
  std::deque<fs::path> steps(path.begin(), path.end());
  fs::path reached = "/";
  for (int links = 0; !steps.empty() && links < kMostLinks;) {
    const fs::path step = std::move(steps.front());
    steps.pop_front();
    if (step.empty() || step == ".") continue;
    reached = step == ".." ? reached.parent_path() : reached / step;
    if (HasServer(reached)) return reached;
    std::error_code not_a_link;
    const fs::path target = fs::read_symlink(reached, not_a_link);
    if (not_a_link) continue;
    ++links;
    reached = reached.parent_path();
    steps.insert(steps.begin(), target.begin(), target.end());
  }
  while (reached.has_relative_path() && !has_server_.contains(reached))
    reached = reached.parent_path();
  return reached;
}

}  // namespace weightd::os
