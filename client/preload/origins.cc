#include "client/preload/origins.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <chrono>

#include "client/preload/builds.h"
#include "client/src/digest.h"
#include "common/os/linux/maps.h"
#include "common/os/linux/posix.h"

namespace weightd::preload {
namespace {

// These stamp every write with a time that nobody can set. A tmpfs misses writes through a mapping,
// an overlay may lie on an image, and the rest tell what a server or a program says.
bool StampsEveryWrite(const os::File& file) {
  constexpr std::array<uint32_t, 4> kKinds = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
                                              F2FS_SUPER_MAGIC};
  struct statfs system{};
  return fstatfs(file.handle().get(), &system) == 0 &&
         std::ranges::count(kKinds, static_cast<uint32_t>(system.f_type)) != 0;
}

// Sees to it that the next write moves the stamp. It would not within the same tick of the clock,
// nor through a mapping whose page is dirty already.
bool ArmStamp(const os::File& file, const os::FileIdentity& identity) {
  constexpr std::chrono::seconds kCoarsestTick{1};
  const auto age = std::chrono::system_clock::now().time_since_epoch() -
                   std::chrono::nanoseconds(identity.changed_ns);
  constexpr int kStartWriting = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE;
  return age > kCoarsestTick && sync_file_range(file.handle().get(), 0, 0, kStartWriting) == 0;
}

std::string StampOf(const os::FileIdentity& file) {
  return fmt::format("{} {} {} {} {} {}", file.device, file.inode, file.born_ns, file.bytes,
                     file.modified_ns, file.changed_ns);
}

Result<Build> GetMemo(const os::FileIdentity& file) {
  return Build::Get("digest", StampOf(file), file.bytes);
}

Result<std::string> ReadDigest(const os::File& file, uint64_t bytes) {
  const os::Mapping mapping = TRY(os::Mapping::Map(file, bytes, os::Access::kRead));
  TRY(mapping.Populate({0, bytes}));
  return client::DigestOf({mapping.data(), bytes});
}

// Reading the file would cost a later worker much of its gain, so where a stamp can stand for the
// bytes, the daemon remembers their digest.
Result<std::string> DigestOfFile(const std::filesystem::path& path, uint64_t inode) {
  const os::File file = TRY(os::File::Open(path));
  const os::FileIdentity identity = TRY(file.Identity());
  if (identity.inode != inode) return Fail(Code::kConflict, "another file has its path");
  if (!StampsEveryWrite(file)) return ReadDigest(file, identity.bytes);

  const std::string stamp = StampOf(identity);
  Build memo = TRY(GetMemo(identity));
  if (memo.is_published()) return std::string(memo.note());
  const bool is_armed = ArmStamp(file, identity);
  std::string digest = TRY(ReadDigest(file, identity.bytes));
  if (is_armed && StampOf(TRY(file.Identity())) == stamp)
    (void)memo.Publish(std::as_bytes(std::span(stamp)), digest);
  return digest;
}

}  // namespace

bool HasBeenRepacked(const os::File& file) {
  const Result<os::FileIdentity> identity = file.Identity();
  if (!identity.ok() || !StampsEveryWrite(file)) return false;
  const Result<Build> memo = GetMemo(*identity);
  return memo.ok() && memo->is_published();
}

std::optional<Origin> Origins::Find(std::span<const std::byte> bytes) {
  const auto address = reinterpret_cast<uint64_t>(bytes.data());
  // An engine may map one file after another at the same address.
  const auto holds_them = [&](const MappedFile& file) {
    std::error_code gone;
    const std::string link = fmt::format("/proc/self/map_files/{:x}-{:x}", file.start, file.end);
    return file.start <= address && address + bytes.size() <= file.end &&
           std::filesystem::read_symlink(link, gone) == file.path;
  };
  auto file = std::ranges::find_if(files_, holds_them);
  if (file == files_.end()) {
    std::optional<MappedFile> found = FindMapping(address);
    if (!found || !holds_them(*found)) return std::nullopt;
    const Result<std::string> digest = DigestOfFile(found->path, found->inode);
    if (!digest.ok()) return std::nullopt;
    found->digest = *digest;
    file = files_.insert(files_.end(), *std::move(found));
  }
  return Origin{file->path.filename().string(), file->digest, address - file->start};
}

bool Origins::AreUnchanged() const {
  return std::ranges::all_of(files_, [](const MappedFile& file) {
    const Result<std::string> digest = DigestOfFile(file.path, file.inode);
    return digest.ok() && *digest == file.digest;
  });
}

std::optional<Origins::MappedFile> Origins::FindMapping(uint64_t address) {
  const Result<std::string> maps = os::ReadKernelFile("/proc/self/maps");
  for (std::string_view rest = maps.ok() ? std::string_view(*maps) : ""; !rest.empty();) {
    const std::optional<os::MapsLine> line = os::ParseMapsLine(os::TakeUntil(rest, '\n'));
    if (!line || address - line->start >= line->in_file.bytes) continue;
    if (!line->is_shared || line->in_file.offset != 0) break;
    const Result<os::FileIdentity> file = os::IdentityAt(line->path);
    if (!file.ok() || file->bytes > line->in_file.bytes) break;
    return MappedFile{line->start, line->start + line->in_file.bytes, line->path, line->key.second};
  }
  return std::nullopt;
}

}  // namespace weightd::preload
