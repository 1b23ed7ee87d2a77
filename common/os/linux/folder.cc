#include "common/os/folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/text.h"
#include "common/os/linux/posix.h"
#include "common/os/process.h"

namespace weightd::os {

namespace fs = std::filesystem;

namespace {

// The kernel follows a link that ends in "/" or "/.", even with O_NOFOLLOW.
fs::path WithoutTrailingSteps(fs::path path) {
  while (path.has_relative_path() && path.has_parent_path() &&
         (!path.has_filename() || path.filename() == ".")) {
    path = path.parent_path();
  }
  return path;
}

}  // namespace

Result<Handle> EnsureOwnFolder(const fs::path& given) {
  const fs::path path = WithoutTrailingSteps(given);
  std::error_code error;
  if (fs::is_symlink(path, error)) {
    return Fail(Code::kDenied, "it is a link, which could be redirected; name the folder itself");
  }
  if (path.has_parent_path()) fs::create_directories(path.parent_path(), error);
  if (error) return SystemError("create the folder", error.value());
  if (mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST) return SystemError("create the folder");

  Handle handle(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  struct stat about{};
  if (!handle.valid() || fstat(handle.get(), &about) != 0) return SystemError("open the folder");
  if (about.st_uid != UserId()) {
    return Fail(Code::kDenied, "it belongs to user {}, not to {}; chown it or choose another",
                Quoted(UserName(about.st_uid)), Quoted(UserName(UserId())));
  }
  if ((about.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    return Fail(Code::kDenied, "other users can write to it; `chmod go-w` it or choose another");
  }
  return handle;
}

Result<ClaimedFolder> ClaimedFolder::Claim(const fs::path& path) {
  Handle handle = TRY(EnsureOwnFolder(path));
  if (flock(handle.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return SystemError("lock the folder");
    return Fail(Code::kConflict,
                "another weightd is already running on it; stop that one, or give this one "
                "folders of its own");
  }
  return ClaimedFolder(WithoutTrailingSteps(path), std::move(handle));
}

Result<bool> ClaimedFolder::Renew() const {
  struct stat about{};
  if (fstat(handle_.get(), &about) != 0 || about.st_nlink != 0) return false;
  // In one step, since other threads use the handle.
  if (dup3(TRY(Claim(path_)).handle_.get(), handle_.get(), O_CLOEXEC) >= 0) return true;
  return SystemError("claim the folder again");
}

Result<uint64_t> ClaimedFolder::FreeBytes() const {
  struct statvfs about{};
  if (fstatvfs(handle_.get(), &about) != 0) return SystemError("measure the free space");
  // A tmpfs mounted with size=0 has no limit, and reports no blocks.
  return about.f_blocks == 0 ? UINT64_MAX : uint64_t{about.f_bavail} * about.f_frsize;
}

Medium ClaimedFolder::medium() const { return MediumOf(handle_); }

// No right to list it: whoever can open the folder can take its claim while the daemon restarts.
Status ClaimedFolder::OpenTo(uint32_t group) const {
  if (fchown(handle_.get(), static_cast<uid_t>(-1), group) != 0) {
    Error error = SystemError(fmt::format("give it to group {}", group));
    error.message += fmt::format("; make user {} a member", Quoted(UserName(UserId())));
    return error;
  }
  struct stat about{};
  if (fstat(handle_.get(), &about) == 0 &&
      fchmod(handle_.get(), (about.st_mode & ACCESSPERMS) | S_IXGRP) == 0) {
    return {};
  }
  return SystemError("set its mode");
}

Status ClaimedFolder::CloseToAllBut(std::optional<uint32_t> group) const {
  if (group) TRY(OpenTo(*group));
  if (fchmod(handle_.get(), S_IRWXU | (group ? S_IXGRP : 0)) == 0) return {};
  return SystemError("set its mode");
}

Result<std::vector<std::string>> ListFolder(const fs::path& path) {
  const Fence::Scope* scope = Fence::Scope::Current();
  const Handle pinned = scope != nullptr ? TRY(PinWithin(*scope, path)).handle : Handle();
  const fs::path listed = pinned.valid() ? PathThrough(pinned) : path;
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(listed, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    names.push_back(entry->path().filename().string());
  }
  if (error) return SystemError("list the folder", error.value());
  std::ranges::sort(names);
  return names;
}

Status ReplaceLink(const fs::path& link, const fs::path& target) {
  const fs::path fresh = link.parent_path() / ".new-link";
  unlink(fresh.c_str());
  if (symlink(target.c_str(), fresh.c_str()) != 0) return SystemError("create a link");
  if (rename(fresh.c_str(), link.c_str()) == 0) return {};
  const Error error = SystemError("put the link in place");
  unlink(fresh.c_str());
  return error;
}

}  // namespace weightd::os
