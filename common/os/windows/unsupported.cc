// What Windows has no counterpart for.
#include "common/os/alarm.h"
#include "common/os/checkup.h"
#include "common/os/cycle_counter.h"
#include "common/os/folder.h"
#include "common/os/launch.h"
#include "common/os/mappers.h"
#include "common/os/mounts.h"
#include "common/os/ownership.h"
#include "common/os/page_nodes.h"

namespace weightd::os {

namespace {

namespace fs = std::filesystem;

Error Lacks(std::string_view what) { return Fail(Code::kUnsupported, "Windows {}", what); }

}  // namespace

KernelSettings ReadKernelSettings(const fs::path& /*root*/) { return {}; }

Result<ProcessRights> ReadProcessRights(std::optional<uint32_t> /*process_id*/,
                                        const fs::path& /*root*/) {
  return Lacks("has no capabilities");
}

Result<Mount> ReadMount(const fs::path& /*path*/, std::optional<uint32_t> /*process_id*/,
                        const fs::path& /*root*/) {
  return Lacks("has no mount options");
}

Result<Ownership> OwnershipOf(const fs::path& /*path*/) { return Lacks("has no file modes"); }

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): it is not so on Linux.
Status File::LetRead(uint32_t /*user*/) const { return Lacks("has no user ids"); }

Result<fs::path> LibraryThatHas(const void* /*address*/) {
  return Lacks("cannot preload a library");
}

fs::path FindProgram(const std::string& /*name*/) { return {}; }

void ComplainUnlessHeardFrom(std::string_view /*line*/, std::chrono::seconds /*patience*/) {}

Error Become(std::span<const std::string> /*command*/, const Variables& /*variables*/) {
  return Lacks("cannot preload a library; run the command itself");
}

Status ReplaceLink(const fs::path& /*link*/, const fs::path& /*target*/) {
  return Lacks("cannot replace a link in one step");
}

Result<Mappers> FindMappers(std::span<const fs::path> /*files*/, uint32_t /*ignored*/) {
  return Lacks(
      "does not say who maps a section; `weightctl status MODEL` lists those who attached");
}

Result<bool> IsMappedElsewhere(std::span<const File* const> /*files*/) {
  return Lacks("does not say who maps a section");
}

// A drive or a share is known by its name.
Mounts Mounts::Read() { return {}; }

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): Linux needs the table.
std::string Mounts::Of(const fs::path& path) const { return path.root_name().string(); }

std::string Mounts::OfFolder(const fs::path& folder) const { return Of(folder); }

// Nobody can write to a file that is mapped, so there is nothing to raise an alarm about.
Result<File> OpenAlarm(const fs::path& /*path*/) { return Lacks("has no FIFOs"); }
bool HasListener(const fs::path& /*alarm*/) { return false; }
void RaiseAlarm(const fs::path& /*alarm*/) {}

// NOLINTBEGIN(performance-unnecessary-value-param): Linux keeps the line.
Result<std::unique_ptr<AlarmListener>> AlarmListener::Start(const File& /*alarm*/,
                                                            std::string /*line*/) {
  return Lacks("has no FIFOs");
}
// NOLINTEND(performance-unnecessary-value-param)

AlarmListener::~AlarmListener() = default;

Result<std::vector<MoveObstacle>> MovePages(std::span<const std::byte* const> /*pages*/,
                                            NodeId /*node*/) {
  return Lacks("cannot move pages between nodes");
}

Result<CycleCounter> CycleCounter::Open() {
  return Lacks("gives programs no count of a core's cycles");
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): Linux needs the handle.
std::optional<uint64_t> CycleCounter::Read() const { return std::nullopt; }

}  // namespace weightd::os
