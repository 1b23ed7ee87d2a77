#include "common/os/host_memory.h"

#include <algorithm>

#include "common/base/size.h"
#include "common/base/text.h"
#include "common/os/linux/posix.h"

namespace weightd::os {
namespace {

namespace fs = std::filesystem;

// The two generations of cgroups keep the same facts under different names.
struct Hierarchy {
  std::string_view mount;
  std::string_view limit;
  std::string_view throttle;
  std::string_view usage;
  std::string_view stat_prefix;
};
constexpr Hierarchy kVersion1{"sys/fs/cgroup/memory", "memory.limit_in_bytes",
                              "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"};
constexpr Hierarchy kVersion2{"sys/fs/cgroup", "memory.max", "memory.high", "memory.current", ""};

// "max", and a file that is absent, both mean that there is no limit.
uint64_t ReadAmount(const fs::path& path, uint64_t otherwise) {
  const Result<std::string> text = ReadKernelFile(path);
  return text.ok() ? ParseNumber(Trim(*text)).value_or(otherwise) : otherwise;
}

void Narrow(HostMemory& memory, uint64_t host_total, const Hierarchy& names,
            const fs::path& group) {
  const uint64_t limit = std::min(ReadAmount(group / names.limit, UINT64_MAX),
                                  ReadAmount(group / names.throttle, UINT64_MAX));
  if (limit >= host_total) return;
  uint64_t used = ReadAmount(group / names.usage, 0);
  if (const Result<std::string> stat = ReadKernelFile(group / "memory.stat"); stat.ok()) {
    for (const char* reclaimable : {"active_file", "inactive_file"}) {
      const std::string key = fmt::format("{}{}", names.stat_prefix, reclaimable);
      used = SubtractOrZero(used, FindField(*stat, key).value_or(0));
    }
  }
  memory.total = std::min(memory.total, limit);
  memory.available = std::min(memory.available, SubtractOrZero(limit, used));
}

}  // namespace

Result<HostMemory> ReadHostMemory(const fs::path& root) {
  const std::string meminfo = TRY(ReadKernelFile(root / "proc/meminfo"));
  const std::optional<uint64_t> total = FindField(meminfo, "MemTotal");
  const std::optional<uint64_t> available = FindField(meminfo, "MemAvailable");
  if (!total || !available) {
    return Fail(Code::kSystem, "/proc/meminfo lacks MemTotal or MemAvailable");
  }
  HostMemory memory{*total * kKiB, *available * kKiB};

  const Result<std::string> groups = ReadKernelFile(root / "proc/self/cgroup");
  for (std::string_view rest = groups.ok() ? std::string_view(*groups) : ""; !rest.empty();) {
    std::string_view line = TakeUntil(rest, '\n');  // "id:controllers:path"
    TakeUntil(line, ':');
    const std::string_view controllers = TakeUntil(line, ':');
    const bool has_memory = MatchesGlob("*,memory,*", fmt::format(",{},", controllers));
    if (!controllers.empty() && !has_memory) continue;
    const Hierarchy& names = controllers.empty() ? kVersion2 : kVersion1;
    // A container sees its own group at the top of the mount, so start there.
    fs::path group = root / names.mount;
    Narrow(memory, *total * kKiB, names, group);
    for (const fs::path& step : fs::path(line).relative_path()) {
      group /= step;
      Narrow(memory, *total * kKiB, names, group);
    }
  }
  return memory;
}

}  // namespace weightd::os
