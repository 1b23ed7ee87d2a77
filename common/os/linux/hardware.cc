#include "common/os/hardware.h"

#include <sys/utsname.h>

#include <algorithm>

#include "common/base/numa_policy.h"
#include "common/base/size.h"
#include "common/base/text.h"
#include "common/os/linux/posix.h"

namespace weightd::os {
namespace {

utsname AboutSystem() {
  utsname about{};
  uname(&about);
  return about;
}

std::string TrimmedOrEmpty(const std::filesystem::path& path) {
  const Result<std::string> text = ReadKernelFile(path);
  return std::string(text.ok() ? Trim(*text) : "");
}

}  // namespace

std::string HostName() { return AboutSystem().nodename; }

std::string CpuName(uint32_t cpu, const std::filesystem::path& root) {
  const std::string cpuinfo = TrimmedOrEmpty(root / "proc/cpuinfo");
  bool ours = false;
  for (std::string_view rest = cpuinfo; !rest.empty();) {
    std::string_view line = TakeUntil(rest, '\n');
    const std::string_view key = Trim(TakeUntil(line, ':'));
    if (key == "processor") ours = ParseNumber(Trim(line)) == cpu;
    if (ours && key == "model name") return std::string(Trim(line));
  }
  return AboutSystem().machine;
}

std::vector<Cache> ReadCaches(uint32_t cpu, const std::filesystem::path& root) {
  std::vector<Cache> caches;
  for (int index = 0;; ++index) {
    const std::filesystem::path folder =
        root / fmt::format("sys/devices/system/cpu/cpu{}/cache/index{}", cpu, index);
    const std::optional<uint64_t> level = ParseNumber(TrimmedOrEmpty(folder / "level"));
    if (!level) break;
    const Result<uint64_t> bytes = ParseSize(TrimmedOrEmpty(folder / "size"), 0);
    if (!bytes.ok() || TrimmedOrEmpty(folder / "type") == "Instruction") continue;
    const auto sharers = ParseIdList(TrimmedOrEmpty(folder / "shared_cpu_list"));
    caches.push_back({static_cast<uint32_t>(*level), *bytes,
                      sharers && !sharers->empty() ? sharers->size() : 1});
  }
  std::ranges::sort(caches, {}, &Cache::level);
  return caches;
}

}  // namespace weightd::os
