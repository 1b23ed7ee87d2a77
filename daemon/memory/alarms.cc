#include "daemon/memory/alarms.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/os/alarm.h"
#include "common/os/folder.h"

namespace weightd::memory {
namespace {

std::vector<std::filesystem::path> PathsIn(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> paths;
  if (const Result<std::vector<std::string>> names = os::ListFolder(folder); names.ok()) {
    for (const std::string& name : *names) paths.push_back(folder / name);
  }
  return paths;
}

}  // namespace

Result<os::File> Alarms::Open(const std::string& version, uint32_t user) const {
  const std::filesystem::path alarm = folder_ / version / std::to_string(user);
  return os::OpenAlarm(alarm).About(Printable(alarm.string()));
}

bool Alarms::AreHeard(const std::string& version) const {
  return std::ranges::any_of(PathsIn(folder_ / version), os::HasListener);
}

void Alarms::Raise(const std::string& version) const {
  std::ranges::for_each(PathsIn(folder_ / version), os::RaiseAlarm);
}

void Alarms::Remove(const std::string& version) const {
  std::error_code tried_again_at_next_start;
  std::filesystem::remove_all(folder_ / version, tried_again_at_next_start);
}

void Alarms::RemoveUnheard() const {
  for (const std::filesystem::path& each : PathsIn(folder_)) {
    if (!AreHeard(each.filename().string())) Remove(each.filename().string());
  }
  std::error_code unless_empty;
  std::filesystem::remove(folder_, unless_empty);
}

}  // namespace weightd::memory
