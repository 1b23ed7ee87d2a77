#include "common/os/process.h"

#include <array>
#include <bit>
#include <filesystem>

#include "common/base/text.h"
#include "common/os/cycle_counter.h"
#include "common/os/windows/security.h"

namespace weightd::os {

uint32_t ProcessId() { return GetCurrentProcessId(); }

std::string ProcessName(uint32_t process_id) {
  const Handle process = Own(OpenProcess(PROCESS_QUERY_LIMITED_INFORMATION, FALSE, process_id));
  std::array<wchar_t, 1024> path{};
  DWORD size = path.size();
  if (!process.valid() || !QueryFullProcessImageNameW(Raw(process), 0, path.data(), &size))
    return "";
  return Printable(Narrow(std::filesystem::path(path.data()).filename().native()));
}

// Only adoption would need one.
std::string BootId() { return ""; }

std::optional<std::string> Environment(const char* name) {
  const std::wstring wide = Wide(name);
  const std::wstring value = StringFrom(
      [&](wchar_t* text, DWORD size) { return GetEnvironmentVariableW(wide.c_str(), text, size); });
  return value.empty() ? std::nullopt : std::optional(Narrow(value));
}

void RaiseLimits() { EnablePrivilege("SeIncreaseWorkingSetPrivilege"); }

// A missing drive must be an error, and not a dialog that nobody sees.
void PrepareToServe() { SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOOPENFILEERRORBOX); }

uint64_t OpenFileLimit() { return uint64_t{1} << 24; }

std::optional<uint64_t> LockLimit() { return std::nullopt; }

void ReturnFreeHeap() { HeapCompact(GetProcessHeap(), 0); }

void RunInBackground() { SetThreadPriority(GetCurrentThread(), THREAD_PRIORITY_BELOW_NORMAL); }

std::chrono::nanoseconds ThreadTime() {
  FILETIME unused{};
  FILETIME kernel{};
  FILETIME user{};
  GetThreadTimes(GetCurrentThread(), &unused, &unused, &kernel, &user);
  return std::chrono::nanoseconds(100 *
                                  (std::bit_cast<int64_t>(kernel) + std::bit_cast<int64_t>(user)));
}

}  // namespace weightd::os
