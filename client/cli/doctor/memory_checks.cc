// Whether weights can be kept in memory, on huge pages, and on the right nodes.
#include <charconv>
#include <utility>

#include "client/cli/doctor/checks.h"
#include "common/base/size.h"
#include "common/base/text.h"

namespace weightd::cli {
namespace {

constexpr std::string_view kHugePageSettings = "/sys/kernel/mm/transparent_hugepage";

// MADV_COLLAPSE, by which a copy gets huge pages on any tmpfs, came with Linux 6.1.
bool LacksCollapse(std::string_view release) {
  std::pair version(0U, 0U);
  const char* dot = std::from_chars(release.begin(), release.end(), version.first).ptr;
  if (dot == release.end()) return false;
  std::from_chars(dot + 1, release.end(), version.second);
  return version < std::pair(6U, 1U);
}

std::string MountAStore(const Facts& facts) {
  return fmt::format(
      "`sudo mount --mkdir -t tmpfs -o huge=within_size,size=100%,mode=0700,uid={} weightd "
      "/mnt/weightd`, and restart weightd with --store-dir /mnt/weightd",
      facts.user_id);
}

std::string Remount(const os::Mount& mount, std::string_view option) {
  return fmt::format("`sudo mount -o remount,{} {}`", option, ShellWord(mount.point.string()));
}

void CheckHugeCopies(const Facts& facts, Findings& findings) {
  const os::KernelSettings& kernel = facts.kernel;
  if (kernel.shared_huge_pages == "deny") {
    return findings.Warning(
        "shmem_enabled is deny, so no copy gets huge pages",
        fmt::format("`echo advise | sudo tee {}/shmem_enabled`", kHugePageSettings));
  }
  if (!facts.store_mount) return findings.Unknown("the store's huge= option");
  const os::Mount& mount = *facts.store_mount;
  if (!mount.is_in_memory()) return;  // The store's own check has the remedy.
  if (kernel.shared_huge_pages == "force") {
    return findings.Ok("shmem_enabled is force, so every engine gets a copy's huge pages");
  }
  if (mount.huge_pages == "always" || mount.huge_pages == "within_size") {
    return findings.Ok(fmt::format(
        "the store has huge={}, so every engine gets a copy's huge pages", mount.huge_pages));
  }
  const std::string effect =
      LacksCollapse(kernel.release)
          ? fmt::format("on Linux {}, which is before 6.1, copies are on small pages",
                        kernel.release)
          : "only the client library gets a copy's huge pages, and no engine that opens its path";
  // Other programs would pay 2 MiB for each small file on a tmpfs that they share.
  const bool is_own_mount = mount.point == facts.store_dir.path;
  findings.Warning(fmt::format("the store has huge={}, so {}", mount.huge_pages, effect),
                   is_own_mount ? Remount(mount, "huge=within_size") : MountAStore(facts));
}

void CheckSwap(const Facts& facts, Findings& findings) {
  if (facts.kernel.swap_bytes == 0 || !facts.store_mount->may_swap) return;
  if (!facts.rights) return findings.Unknown("whether the daemon's cgroup may swap");
  if (!facts.rights->may_swap) return;
  findings.Warning(
      fmt::format("the host has {} of swap, where a copy can go while it is not locked, as in a "
                  "restart; it comes back on small pages",
                  FormatSize(facts.kernel.swap_bytes)),
      "set MemorySwapMax=0 on the daemon's slice, or mount the store with noswap (Linux 6.4)");
}

}  // namespace

void CheckLocking(const Facts& facts, Findings findings) {
  if (!facts.rights) return findings.Unknown("the daemon's lock limit");
  const std::string_view who = facts.no_daemon_runs() ? "this shell" : "the daemon";
  const std::optional<uint64_t> limit = facts.rights->lock_limit;
  if (!limit) return findings.Ok(fmt::format("{} has no lock limit", who));
  if (facts.rights->locks_past_limit) {
    return findings.Ok(fmt::format("{} has CAP_IPC_LOCK, so no lock limit applies", who));
  }
  const std::string figures = fmt::format("{} may lock {}, and the budget is {}", who,
                                          FormatSize(*limit), FormatSize(facts.budget_bytes));
  if (*limit >= facts.budget_bytes) return findings.Ok(figures);
  findings.Warning(
      figures + ", so the kernel may push weights out",
      "set LimitMEMLOCK=infinity in its unit, give a container `--ulimit memlock=-1`, "
      "or run `sudo prlimit --memlock=unlimited --pid $$` in the shell that starts it");
}

void CheckHugePages(const Facts& facts, Findings findings) {
  const std::string& mode = facts.kernel.huge_pages;
  if (mode.empty()) {
    return findings.Warning(
        fmt::format("there is no {}, so weights may all be on small pages", kHugePageSettings),
        "boot a kernel with CONFIG_TRANSPARENT_HUGEPAGE=y; in a container, mount /sys");
  }
  if (mode == "never") {
    findings.Warning("transparent huge pages are off, which makes attaching slow",
                     fmt::format("`echo madvise | sudo tee {}/enabled`, and boot with "
                                 "transparent_hugepage=madvise",
                                 kHugePageSettings));
  } else {
    findings.Ok(
        fmt::format("transparent huge pages are on ({}) in Linux {}", mode, facts.kernel.release));
  }
  CheckHugeCopies(facts, findings);
}

void CheckStore(const Facts& facts, Findings findings) {
  if (!facts.store_mount) return findings.Unknown("the store");
  const os::Mount& mount = *facts.store_mount;
  const std::string store = Quoted(facts.store_dir.path.string());
  if (!mount.is_in_memory()) {
    return findings.Warning(fmt::format("{} is on {} and not on a tmpfs, so copies are written to "
                                        "a drive, and may get no huge pages",
                                        store, mount.type),
                            MountAStore(facts));
  }
  const std::string figures = fmt::format("{} is on a tmpfs of {}, and the budget is {}", store,
                                          mount.bytes ? FormatSize(*mount.bytes) : "any size",
                                          FormatSize(facts.budget_bytes));
  // By default both are half of memory, and each rounds that in its own way.
  if (mount.bytes && *mount.bytes + kMiB < facts.budget_bytes) {
    const std::string size = fmt::format("{}m", DivideUp(facts.budget_bytes, kMiB));
    findings.Warning(figures + ", so a copy that fits the budget may be refused",
                     fmt::format("{}, or give a container `--shm-size {}`",
                                 Remount(mount, "size=" + size), size));
  } else {
    findings.Ok(figures);
  }
  CheckSwap(facts, findings);
}

void CheckNuma(const Facts& facts, Findings findings) {
  if (!facts.memory_nodes) return findings.Unknown("the host's NUMA nodes");
  if (*facts.memory_nodes <= 1) return findings.Ok("one node has all the memory");
  if (facts.kernel.numa_balancing.value_or(false)) {
    findings.Warning("automatic NUMA balancing is on, and may move weights that were placed",
                     "`sudo sysctl kernel.numa_balancing=0`, and the same in /etc/sysctl.d");
  }
  bool any_placed = false;
  for (const v1::Model& model : facts.status.models()) {
    any_placed |= !model.numa().empty() && model.numa() != "none";
    if (!IsMisplaced(model)) continue;
    const std::string name = ShellWord(model.name());
    findings.Warning(
        fmt::format("{} of {} is not where {} puts it", FormatSize(model.misplaced_bytes()),
                    Quoted(model.name()), model.numa()),
        model.replicas_size() > 1
            ? fmt::format("free memory on its nodes, then `weightctl evict {0} && "
                          "weightctl prefetch {0}`",
                          name)
            : fmt::format("`weightctl move {} {}`", name, ShellWord(model.numa())));
  }
  if (any_placed && !facts.rights) findings.Unknown("whether the daemon has CAP_SYS_NICE");
  if (any_placed && facts.rights && !facts.rights->moves_shared_pages) {
    findings.Warning("the daemon lacks CAP_SYS_NICE, so it cannot move pages that an engine maps",
                     "set AmbientCapabilities=CAP_SYS_NICE in its unit, or give a container "
                     "`--cap-add SYS_NICE`");
  }
  findings.OtherwiseOk(
      fmt::format("{} nodes have memory, automatic balancing is off, and nothing is misplaced",
                  *facts.memory_nodes));
}

}  // namespace weightd::cli
