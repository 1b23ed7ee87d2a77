#include "common/os/mappers.h"

#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "common/base/size.h"
#include "common/base/text.h"
#include "common/os/file.h"
#include "common/os/folder.h"
#include "common/os/linux/maps.h"
#include "common/os/linux/posix.h"
#include "common/os/process.h"

namespace weightd::os {
namespace {

struct SoughtFile {
  uint64_t bytes = 0;
  // On btrfs, stat's device. Only that tells subvolumes apart, whose inode numbers repeat.
  std::optional<uint64_t> subvolume;
};
using SoughtFiles = std::map<MapsKey, SoughtFile>;

// On overlayfs and btrfs, maps names another device than stat does, so see what it says of us.
Result<MapsKey> KeyInOwnMaps(const std::filesystem::path& path) {
  const File file = TRY(File::Open(path));
  void* page = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE, file.handle().get(), 0);
  if (page == MAP_FAILED) return SystemError("map it");
  const Result<std::string> maps = ReadKernelFile("/proc/self/maps");
  munmap(page, 1);
  if (!maps.ok()) return maps.error();
  for (std::string_view rest = *maps; !rest.empty();) {
    const std::optional<MapsLine> line = ParseMapsLine(TakeUntil(rest, '\n'));
    if (line && line->start == reinterpret_cast<uintptr_t>(page)) return line->key;
  }
  return Fail(Code::kSystem, "/proc/self/maps does not list it");
}

Result<SoughtFiles> IdentifyFiles(std::span<const std::filesystem::path> paths, bool& guessed) {
  SoughtFiles files;
  for (const std::filesystem::path& path : paths) {
    struct stat about{};
    if (stat(path.c_str(), &about) != 0) return SystemError("find " + Printable(path.string()));
    const Result<MapsKey> key = KeyInOwnMaps(path);
    guessed |= !key.ok();
    SoughtFile& file = files[key.ok() ? *key : MapsKey(about.st_dev, about.st_ino)];
    file.bytes = about.st_size;
    struct statfs system{};
    if (statfs(path.c_str(), &system) == 0 && system.f_type == BTRFS_SUPER_MAGIC) {
      file.subvolume = about.st_dev;
    }
  }
  return files;
}

bool MapsOneOf(const SoughtFiles& files, const MapsLine& line, uint32_t process_id) {
  const auto found = files.find(line.key);
  if (found == files.end()) return false;
  if (!found->second.subvolume) return true;
  struct stat about{};
  const std::string path = fmt::format("/proc/{}/root{}", process_id, line.path);
  return stat(path.c_str(), &about) != 0 || about.st_ino != line.key.second ||
         about.st_dev == found->second.subvolume;
}

uint64_t BytesCoveredBy(std::vector<Range> ranges, uint64_t file_bytes) {
  std::ranges::sort(ranges, {}, &Range::offset);
  uint64_t covered = 0;
  uint64_t reached = 0;
  for (const Range& range : ranges) {
    const uint64_t end = std::min(range.end(), file_bytes);
    covered += SubtractOrZero(end, std::max(range.offset, reached));
    reached = std::max(reached, end);
  }
  return covered;
}

Result<uint64_t> MappedBytesOf(const SoughtFiles& files, uint32_t process_id) {
  const std::string maps = TRY(ReadKernelFile(fmt::format("/proc/{}/maps", process_id)));
  std::map<MapsKey, std::vector<Range>> ranges;
  for (std::string_view rest = maps; !rest.empty();) {
    const std::optional<MapsLine> line = ParseMapsLine(TakeUntil(rest, '\n'));
    if (line && MapsOneOf(files, *line, process_id)) ranges[line->key].push_back(line->in_file);
  }
  uint64_t bytes = 0;
  for (auto& [key, each] : ranges) bytes += BytesCoveredBy(std::move(each), files.at(key).bytes);
  return bytes;
}

Status CountPagesOf(const SoughtFiles& files, Mapper& mapper) {
  const std::string smaps = TRY(ReadKernelFile(fmt::format("/proc/{}/smaps", mapper.process_id)));
  uint64_t resident = 0;
  uint64_t copied = 0;
  uint64_t huge = 0;
  bool of_files = false;
  for (std::string_view rest = smaps; !rest.empty();) {
    const std::string_view line = TakeUntil(rest, '\n');
    if (const std::optional<MapsLine> area = ParseMapsLine(line)) {
      of_files = MapsOneOf(files, *area, mapper.process_id);
      continue;
    }
    const auto field = [&](std::string_view key) {
      return FindField(line, key).value_or(0) * kKiB;
    };
    // Unlike Swap, SwapPss leaves out the swapped pages of a shared file.
    (of_files ? mapper.private_bytes : mapper.other_anonymous_bytes) +=
        field("Anonymous") + field("SwapPss");
    if (!of_files) continue;
    resident += field("Rss");
    copied += field("Anonymous");
    huge += field("FilePmdMapped") + field("ShmemPmdMapped");
  }
  mapper.shared_bytes = std::min(SubtractOrZero(resident, copied), mapper.mapped_bytes);
  mapper.huge_bytes = std::min(huge, mapper.shared_bytes);
  return {};
}

Status NameMapper(Mapper& mapper) {
  const std::string folder = fmt::format("/proc/{}/", mapper.process_id);
  const std::string status = TRY(ReadKernelFile(folder + "status"));
  // "Uid:", then the real and the effective one, between tabs.
  std::string_view ids = status;
  ids.remove_prefix(std::min(ids.size(), ids.find("\nUid:")));
  TakeUntil(ids, '\t');
  TakeUntil(ids, '\t');
  const std::optional<uint64_t> user = ParseNumber(TakeUntil(ids, '\t'));
  if (!user) return Fail(Code::kSystem, "{}status names no user", folder);
  mapper.user_id = static_cast<uint32_t>(*user);

  std::string words = TRY(ReadKernelFile(folder + "cmdline"));
  std::ranges::replace(words, '\0', ' ');
  mapper.command = Trim(words).empty() ? ProcessName(mapper.process_id) : std::string(Trim(words));
  return {};
}

Status AddIfMapper(const SoughtFiles& files, uint32_t process_id, std::vector<Mapper>& found) {
  Mapper mapper;
  mapper.process_id = process_id;
  mapper.mapped_bytes = TRY(MappedBytesOf(files, process_id));
  // smaps walks all of a process's page tables, so only those that map the files pay for it.
  if (mapper.mapped_bytes == 0) return {};
  TRY(CountPagesOf(files, mapper));
  TRY(NameMapper(mapper));
  found.push_back(std::move(mapper));
  return {};
}

bool ProcessIsListed(uint64_t process_id) {
  struct stat about{};
  return stat(fmt::format("/proc/{}", process_id).c_str(), &about) == 0;
}

bool ProcHidesOthers() {
  if (!ProcessIsListed(1)) return true;
  // In a container, process 1 may be our own.
  const Result<std::string> mounts = ReadKernelFile("/proc/self/mounts");
  if (UserId() == 0 || !mounts.ok()) return false;
  bool hides = false;
  for (std::string_view rest = *mounts; !rest.empty();) {
    std::string_view line = TakeUntil(rest, '\n');
    TakeUntil(line, ' ');
    if (TakeUntil(line, ' ') != "/proc") continue;
    // With "noaccess" they are listed, and count as denied.
    hides = MatchesGlob("*hidepid=invisible*", line) || MatchesGlob("*hidepid=ptraceable*", line);
  }
  return hides;
}

}  // namespace

Result<Mappers> FindMappers(std::span<const std::filesystem::path> files, uint32_t ignored) {
  Mappers mappers;
  const SoughtFiles sought = TRY(IdentifyFiles(files, mappers.guessed));
  if (sought.empty()) return mappers;
  const std::vector<std::string> names = TRY(ListFolder("/proc"));
  for (const std::string& name : names) {
    const std::optional<uint64_t> id = ParseNumber(name);
    if (!id || *id == ignored || *id == ProcessId()) continue;
    const Status looked = AddIfMapper(sought, static_cast<uint32_t>(*id), mappers.found);
    // Any process may end while we look.
    if (looked.ok() || looked.error().code == Code::kNotFound || !ProcessIsListed(*id)) continue;
    if (looked.error().code == Code::kNoRoom) return looked.error();
    if (looked.error().code == Code::kDenied) ++mappers.denied_count;
  }
  std::ranges::sort(mappers.found, {}, &Mapper::process_id);
  mappers.some_hidden = ProcHidesOthers();
  return mappers;
}

Result<bool> IsMappedElsewhere(std::span<const File* const> files) {
  std::vector<std::filesystem::path> paths;
  paths.reserve(files.size());
  for (const File* file : files) paths.push_back(PathThrough(file->handle()));
  const Mappers mappers = TRY(FindMappers(paths, 0));
  if (!mappers.found.empty()) return true;
  if (mappers.denied_count == 0 && !mappers.some_hidden && !mappers.guessed) return false;
  return Fail(Code::kUnsupported,
              "its file system does not tell who uses it, and some processes are hidden");
}

}  // namespace weightd::os
