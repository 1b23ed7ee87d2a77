#include "common/os/checkup.h"

#include <linux/capability.h>

#include <algorithm>
#include <charconv>

#include "common/base/size.h"
#include "common/base/text.h"
#include "common/os/linux/posix.h"

namespace weightd::os {
namespace {

namespace fs = std::filesystem;

std::string SettingAt(const fs::path& path) {
  const Result<std::string> text = ReadKernelFile(path);
  return std::string(text.ok() ? Trim(*text) : "");
}

// The word in brackets, in "always [madvise] never".
std::string ChoiceAt(const fs::path& path) {
  const std::string text = SettingAt(path);
  std::string_view rest = text;
  TakeUntil(rest, '[');
  return std::string(TakeUntil(rest, ']'));
}

std::optional<uint64_t> NumberAt(const fs::path& path) { return ParseNumber(SettingAt(path)); }

uint64_t MemoryFigure(const fs::path& root, std::string_view key) {
  return FindField(SettingAt(root / "proc/meminfo"), key).value_or(0) * kKiB;
}

fs::path FolderOfProcess(std::optional<uint32_t> process_id, const fs::path& root) {
  return root / "proc" / (process_id ? std::to_string(*process_id) : "self");
}

// The words that follow `key`, on the first line that starts with it.
std::vector<std::string_view> WordsAfter(std::string_view key, std::string_view text) {
  std::string_view line;
  do {
    line = TakeUntil(text, '\n');
  } while (!line.starts_with(key) && !text.empty());
  std::vector<std::string_view> words;
  if (!line.starts_with(key)) return words;
  for (line = Trim(line.substr(key.size())); !line.empty();) {
    words.push_back(line.substr(0, line.find_first_of(" \t")));
    line = Trim(line.substr(words.back().size()));
  }
  return words;
}

uint64_t NumberInBase(std::string_view digits, int base) {
  uint64_t number = 0;
  std::from_chars(digits.begin(), digits.end(), number, base);
  return number;
}

bool CgroupsAllowSwap(const fs::path& process, const fs::path& root) {
  const std::string memberships = SettingAt(process / "cgroup");
  const std::vector<std::string_view> unified = WordsAfter("0::", memberships);
  if (unified.empty()) return true;
  fs::path group = root / "sys/fs/cgroup";
  bool allowed = NumberAt(group / "memory.swap.max") != 0;
  for (const fs::path& step : fs::path(unified.front()).relative_path()) {
    group /= step;
    allowed &= NumberAt(group / "memory.swap.max") != 0;
  }
  return allowed;
}

void ApplyTmpfsOptions(std::string_view options, const fs::path& root, Mount& mount) {
  mount.bytes = MemoryFigure(root, "MemTotal") / 2;  // The kernel does not list its default.
  while (!options.empty()) {
    std::string_view value = TakeUntil(options, ',');
    const std::string_view key = TakeUntil(value, '=');
    if (key == "size") mount.bytes = NumberInBase(value, 10) * kKiB;
    if (key == "huge") mount.huge_pages = value;
    if (key == "noswap") mount.may_swap = false;
  }
  if (mount.bytes == 0) mount.bytes.reset();
}

}  // namespace

KernelSettings ReadKernelSettings(const fs::path& root) {
  const fs::path huge = root / "sys/kernel/mm/transparent_hugepage";
  KernelSettings settings{.release = SettingAt(root / "proc/sys/kernel/osrelease"),
                          .huge_pages = ChoiceAt(huge / "enabled"),
                          .shared_huge_pages = ChoiceAt(huge / "shmem_enabled"),
                          .swap_bytes = MemoryFigure(root, "SwapTotal")};
  // Its other bit only promotes pages from slow memory.
  if (const auto mode = NumberAt(root / "proc/sys/kernel/numa_balancing")) {
    settings.numa_balancing = (*mode & 1) != 0;
  }
  if (const auto mode = NumberAt(root / "proc/sys/fs/protected_hardlinks")) {
    settings.protected_hardlinks = *mode != 0;
  }
  return settings;
}

Result<ProcessRights> ReadProcessRights(std::optional<uint32_t> process_id, const fs::path& root) {
  const fs::path process = FolderOfProcess(process_id, root);
  const std::string status = TRY(ReadKernelFile(process / "status"));
  const std::string limits = TRY(ReadKernelFile(process / "limits"));
  const auto lock_limits = WordsAfter("Max locked memory", limits);
  const auto capabilities = WordsAfter("CapEff:", status);
  const auto own_groups = WordsAfter("Gid:", status);
  auto ids = WordsAfter("NSpid:", status);
  if (ids.empty()) ids = WordsAfter("Pid:", status);
  if (lock_limits.size() < 2 || capabilities.empty() || own_groups.empty() || ids.empty()) {
    return Fail(Code::kUnsupported, "{} does not give the process's rights", process.string());
  }

  const uint64_t mask = NumberInBase(capabilities.front(), 16);
  const auto has = [mask](int capability) { return ((mask >> capability) & 1) != 0; };
  // Inside a user namespace, a capability gives no say over memory.
  const Result<std::string> users = ReadKernelFile(process / "uid_map");
  const bool unconfined = !users.ok() || Trim(*users).ends_with(" 4294967295");
  ProcessRights rights{.own_id = static_cast<uint32_t>(NumberInBase(ids.back(), 10)),
                       .lock_limit = ParseNumber(lock_limits[1]),
                       .locks_past_limit = unconfined && has(CAP_IPC_LOCK),
                       .moves_shared_pages = unconfined && has(CAP_SYS_NICE),
                       .reads_any_file = has(CAP_DAC_OVERRIDE) || has(CAP_DAC_READ_SEARCH),
                       .may_swap = CgroupsAllowSwap(process, root)};
  std::vector<std::string_view> groups = WordsAfter("Groups:", status);
  groups.push_back(own_groups.back());
  for (const std::string_view group : groups) {
    rights.groups.push_back(static_cast<uint32_t>(NumberInBase(group, 10)));
  }
  return rights;
}

Result<Mount> ReadMount(const fs::path& path, std::optional<uint32_t> process_id,
                        const fs::path& root) {
  const std::string table = TRY(ReadKernelFile(FolderOfProcess(process_id, root) / "mountinfo"));
  std::optional<Mount> found;
  // "id parent device root POINT flags [tags...] - TYPE source OPTIONS"
  for (std::string_view rest = table; !rest.empty();) {
    std::string_view line = TakeUntil(rest, '\n');
    for (int i = 0; i < 4; ++i) TakeUntil(line, ' ');
    const fs::path point = UnescapeMountPoint(TakeUntil(line, ' '));
    const bool holds_path = std::ranges::mismatch(point, path).in1 == point.end();
    // Of two at one point, the later covers the earlier.
    if (!holds_path || (found && point.native().size() < found->point.native().size())) continue;
    while (!line.empty() && TakeUntil(line, ' ') != "-") {
    }
    found = Mount{point, std::string(TakeUntil(line, ' '))};
    TakeUntil(line, ' ');
    if (found->is_in_memory()) ApplyTmpfsOptions(line, root, *found);
  }
  if (!found) return Fail(Code::kNotFound, "no mount holds {}", Quoted(path.string()));
  return *found;
}

}  // namespace weightd::os
