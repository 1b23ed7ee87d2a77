#include "common/os/folder.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/os/process.h"
#include "common/os/windows/pinning.h"
#include "common/os/windows/security.h"

namespace weightd::os {

namespace {

namespace fs = std::filesystem;

// Open for as long as its folder is claimed, and gone after that.
constexpr std::wstring_view kClaim = L".weightd-claim";

Status MakeFolders(const fs::path& path, AccessList& access) {
  const std::wstring name = LongPath(path);
  if (GetFileAttributesW(name.c_str()) != INVALID_FILE_ATTRIBUTES) return {};
  if (path.has_relative_path()) TRY(MakeFolders(path.parent_path(), access));
  if (CreateDirectoryW(name.c_str(), access.attributes()) || GetLastError() == ERROR_ALREADY_EXISTS)
    return {};
  return SystemError("create the folder");
}

}  // namespace

Result<Handle> EnsureTrustedFolder(const fs::path& path, AccessList access) {
  TRY(MakeFolders(FullPath(path), access));
  Handle handle = TRY(PinUnfollowed(path));
  if (IsLink(handle)) {
    return Fail(Code::kDenied, "it is a link, which could be redirected; name the folder itself");
  }
  if ((AttributesOf(handle) & FILE_ATTRIBUTE_DIRECTORY) == 0)
    return SystemError("open the folder", ERROR_DIRECTORY);
  const Custody custody = TRY(CustodyOf(handle));
  if (!IsTrusted(custody.owner)) {
    return Fail(Code::kDenied, "it belongs to user {}, not to {}; remove it or choose another",
                Quoted(UserName(IdOf(custody.owner))), Quoted(UserName(UserId())));
  }
  if (custody.strangers_may_write) {
    return Fail(Code::kDenied,
                "other users can write to it; take that right away, or name a folder that does not "
                "exist yet");
  }
  return handle;
}

Result<Handle> EnsureOwnFolder(const fs::path& given) {
  return EnsureTrustedFolder(given, TRY(AccessList::ForTrusted()));
}

Result<ClaimedFolder> ClaimedFolder::Claim(const fs::path& path) {
  TRY(EnsureOwnFolder(path));
  const std::wstring name = LongPath(path / kClaim);
  Handle claim = Own(CreateFileW(name.c_str(), GENERIC_WRITE, 0, nullptr, OPEN_ALWAYS,
                                 FILE_ATTRIBUTE_TEMPORARY | FILE_FLAG_DELETE_ON_CLOSE, nullptr));
  if (claim.valid()) return ClaimedFolder(FullPath(path), std::move(claim));
  if (GetLastError() != ERROR_SHARING_VIOLATION) return SystemError("lock the folder");
  return Fail(
      Code::kConflict,
      "another weightd is already running on it; stop that one, or give this one folders of "
      "its own");
}

// NOLINTBEGIN(readability-convert-member-functions-to-static): Linux needs the handle.

// Nobody can remove a folder in which the claim is open.
Result<bool> ClaimedFolder::Renew() const { return false; }

// Sections count against the commit limit, wherever the folder is.
Result<uint64_t> ClaimedFolder::FreeBytes() const {
  MEMORYSTATUSEX memory{sizeof memory};
  if (!GlobalMemoryStatusEx(&memory))
    return SystemError("measure the memory that can be committed");
  return memory.ullAvailPageFile;
}

Medium ClaimedFolder::medium() const { return Medium::kMemory; }

// Anybody may pass through a folder, and each file that is meant for others has a list of its own.
Status ClaimedFolder::OpenTo(uint32_t /*group*/) const { return {}; }
Status ClaimedFolder::CloseToAllBut(std::optional<uint32_t> /*group*/) const { return {}; }

// NOLINTEND(readability-convert-member-functions-to-static)

// Through the handle that was judged, since the path may lead elsewhere by now.
Result<std::vector<std::string>> ListFolder(const fs::path& path) {
  const Handle folder = TRY(Pin(path, FILE_LIST_DIRECTORY));
  if ((AttributesOf(folder) & FILE_ATTRIBUTE_DIRECTORY) == 0)
    return SystemError("list the folder", ERROR_DIRECTORY);
  std::vector<std::string> names;
  std::vector<uint64_t> buffer(8192);
  while (GetFileInformationByHandleEx(Raw(folder), FileIdBothDirectoryInfo, buffer.data(),
                                      static_cast<DWORD>(std::span(buffer).size_bytes()))) {
    for (size_t at = 0, step = 1; step != 0; at += step) {
      const auto& entry = reinterpret_cast<const FILE_ID_BOTH_DIR_INFO&>(buffer[at]);
      const std::wstring_view name(entry.FileName, entry.FileNameLength / sizeof(wchar_t));
      if (name != L"." && name != L".." && name != kClaim) names.push_back(Narrow(name));
      step = entry.NextEntryOffset / sizeof(uint64_t);
    }
  }
  if (GetLastError() != ERROR_NO_MORE_FILES) return SystemError("list the folder");
  std::ranges::sort(names);
  return names;
}

}  // namespace weightd::os
