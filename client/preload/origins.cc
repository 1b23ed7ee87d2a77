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

// An engine may map one file after another at the same address.
bool IsStillMapped(const MappedFile& file) {
  const auto start = reinterpret_cast<uintptr_t>(file.bytes.data());
  const std::string link =
      fmt::format("/proc/self/map_files/{:x}-{:x}", start, start + file.bytes.size());
  std::error_code gone;
  return std::filesystem::read_symlink(link, gone) == file.path;
}

std::optional<MappedFile> FindMapping(const std::byte* inside) {
  const Result<std::string> maps = os::ReadKernelFile("/proc/self/maps");
  for (std::string_view rest = maps.ok() ? std::string_view(*maps) : ""; !rest.empty();) {
    const std::optional<os::MapsLine> line = os::ParseMapsLine(os::TakeUntil(rest, '\n'));
    if (!line) continue;
    const uint64_t offset = reinterpret_cast<uintptr_t>(inside) - line->start;
    if (offset >= line->in_file.bytes) continue;
    if (!line->is_shared || line->in_file.offset != 0) break;
    return MappedFile{{inside - offset, line->in_file.bytes}, line->path, line->key.second};
  }
  return std::nullopt;
}

// Reading the file would cost a later worker much of its gain, so where a stamp can stand for the
// bytes, the daemon remembers their digest.
Result<std::string> DigestOfFile(const MappedFile& mapped) {
  const os::File file = TRY(os::File::Open(mapped.path));
  const os::FileIdentity identity = TRY(file.Identity());
  if (identity.inode != mapped.inode || identity.bytes > mapped.bytes.size() ||
      !IsStillMapped(mapped))
    return Fail(Code::kConflict, "what is mapped is not the whole of the file at that path");
  const std::span<const std::byte> bytes = mapped.bytes.first(identity.bytes);
  if (!StampsEveryWrite(file)) return client::DigestOf(bytes);

  const std::string stamp = StampOf(identity);
  Build memo = TRY(GetMemo(identity));
  if (memo.is_published()) return std::string(memo.note());
  const bool is_armed = ArmStamp(file, identity);
  std::string digest = client::DigestOf(bytes);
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
  const auto holds_them = [&](const MappedFile& file) {
    return std::less_equal()(file.bytes.data(), bytes.data()) &&
           std::less_equal()(std::to_address(bytes.end()), std::to_address(file.bytes.end())) &&
           IsStillMapped(file);
  };
  auto file = std::ranges::find_if(files_, holds_them);
  if (file == files_.end()) {
    std::optional<MappedFile> found = FindMapping(bytes.data());
    if (!found || !holds_them(*found)) return std::nullopt;
    const Result<std::string> digest = DigestOfFile(*found);
    if (!digest.ok()) return std::nullopt;
    found->digest = *digest;
    file = files_.insert(files_.end(), *std::move(found));
  }
  return Origin{file->path.filename().string(), file->digest,
                static_cast<uint64_t>(bytes.data() - file->bytes.data())};
}

bool Origins::AreUnchanged() const {
  return std::ranges::all_of(files_, [](const MappedFile& file) {
    const Result<std::string> digest = DigestOfFile(file);
    return digest.ok() && *digest == file.digest;
  });
}

}  // namespace weightd::preload
