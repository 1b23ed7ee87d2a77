#include "common/os/linux/posix.h"

#include <fcntl.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <system_error>

#include "common/base/text.h"
#include "common/os/process.h"

namespace weightd::os {
namespace {

Code CodeOf(int number) {
  switch (number) {
    case ENOENT:
    case ENOTDIR:
      return Code::kNotFound;
    case EACCES:
    case EPERM:
      return Code::kDenied;
    case ENOMEM:
    case ENOSPC:
    case EDQUOT:
    case EMFILE:
    case ENFILE:
      return Code::kNoRoom;
    case ENOSYS:
    case ENODEV:
    case EOPNOTSUPP:
      return Code::kUnsupported;
    default:
      return Code::kSystem;
  }
}

}  // namespace

Handle::~Handle() {
  if (valid()) close(native_);
}

Error SystemError(std::string_view action, int number) {
  std::string cause = Lowercase(std::generic_category().message(number));
  if (number == EACCES) cause += fmt::format(" for user {}", Quoted(UserName(UserId())));
  if (number == EMFILE) cause += "; raise the limit with `ulimit -n` or LimitNOFILE=";
  return Fail(CodeOf(number), "cannot {}: {}", action, cause);
}

Medium MediumOf(const Handle& handle) {
  constexpr auto kInMemory = std::to_array<uint32_t>({0x01021994 /* tmpfs */});
  constexpr auto kRemote = std::to_array<uint32_t>({
      0x00006969 /* NFS */,
      0x65735546 /* FUSE, virtiofs */,
      0xFF534D42 /* CIFS */,
      0xFE534D42 /* SMB2 */,
      0x00C36400 /* Ceph */,
      0x01021997 /* 9p */,
      0x0BD00BD0 /* Lustre */,
      0x47504653 /* GPFS */,
      0x19830326 /* BeeGFS */,
      0x6B414653 /* AFS */,
      0x18031977 /* Weka */,
  });
  struct statfs about{};
  if (fstatfs(handle.get(), &about) != 0) return Medium::kLocal;
  const auto type = static_cast<uint32_t>(about.f_type);
  if (std::ranges::count(kInMemory, type) != 0) return Medium::kMemory;
  return std::ranges::count(kRemote, type) != 0 ? Medium::kRemote : Medium::kLocal;
}

std::filesystem::path PathThrough(const Handle& handle) {
  return fmt::format("/proc/self/fd/{}", handle.get());
}

Result<std::string> ReadKernelFile(const std::filesystem::path& path) {
  const Handle file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return SystemError("read " + path.string());
  std::string text;
  std::array<char, 4096> piece{};
  while (true) {
    const ssize_t count =
        RetryInterrupted([&] { return read(file.get(), piece.data(), piece.size()); });
    if (count < 0) return SystemError("read " + path.string());
    if (count == 0) return text;
    text.append(piece.data(), count);
  }
}

std::string_view TakeUntil(std::string_view& text, char separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), taken.size() + 1));
  return taken;
}

std::string UnescapeMountPoint(std::string_view field) {
  std::string path(TakeUntil(field, '\\'));
  while (field.size() >= 3) {
    uint8_t code = 0;
    const std::string_view octal = field.substr(0, 3);
    std::from_chars(octal.data(), octal.data() + octal.size(), code, 8);
    path += static_cast<char>(code);
    field.remove_prefix(3);
    path += TakeUntil(field, '\\');
  }
  return path;
}

std::optional<uint64_t> FindField(std::string_view text, std::string_view key) {
  while (!text.empty()) {
    const std::string_view line = TakeUntil(text, '\n');
    if (!line.starts_with(key) || line.find_first_of(": ", key.size()) != key.size()) continue;
    std::string_view value = Trim(line.substr(key.size() + 1));
    return ParseNumber(TakeUntil(value, ' '));
  }
  return std::nullopt;
}

}  // namespace weightd::os
