#include "common/os/new_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <random>
#include <set>

#include "common/base/size.h"
#include "common/base/text.h"
#include "common/os/handle.h"
#include "common/os/interruption.h"
#include "common/os/linux/posix.h"

namespace weightd::os {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kFolderMode = 0777;
constexpr mode_t kFileMode = 0666;
constexpr std::string_view kRoomRemedy = "free some space, or choose another drive";

Error Taken() {
  return Fail(Code::kConflict, "it exists already; remove it, or choose a new name");
}

Status RequireUninterrupted() {
  return Interruption::IsRequested() ? Fail(Code::kCancelled, "interrupted") : Status();
}

Error WriteError(std::string_view action, int number = errno) {
  Error error = SystemError(action, number);
  if (number == ENOSPC || number == EDQUOT) error.message += fmt::format("; {}", kRoomRemedy);
  if (number == EFBIG) error.message += "; raise `ulimit -f`, or choose another drive";
  return error;
}

// "a/b/" is "a/b", and "b" is "./b".
fs::path WithParent(fs::path path) {
  if (!path.has_filename()) path = path.parent_path();
  return path.has_parent_path() ? path : "." / path;
}

// Some file systems cannot, and then promise nothing more for it.
void SyncFolder(const fs::path& path) {
  const Handle folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder.valid()) fsync(folder.get());
}

Status RenameToNewName(const fs::path& from, const fs::path& to) {
  if (renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0) return {};
  // NFS lacks that flag. There, take the name with an empty folder, which a rename may replace.
  if ((errno == EINVAL || errno == ENOSYS) && mkdir(to.c_str(), kFolderMode) == 0) {
    if (rename(from.c_str(), to.c_str()) == 0) return {};
    const int number = errno;
    rmdir(to.c_str());
    errno = number;
  }
  return errno == EEXIST ? Taken() : WriteError("put it in place");
}

}  // namespace

struct NewFolder::State {
  fs::path path;
  fs::path hidden;  // Empty unless it is ours to remove.
  std::set<fs::path> folders;
  Handle file;
  std::string action;  // For messages about `file`.
  Interruption interruption;
  // A write past `ulimit -f` also returns an error, which says more than the signal would.
  sighandler_t on_file_too_large = std::signal(SIGXFSZ, SIG_IGN);
};

NewFolder::NewFolder(std::unique_ptr<State> state) : state_(std::move(state)) {}

NewFolder::NewFolder(NewFolder&&) noexcept = default;

NewFolder::~NewFolder() {
  if (!state_) return;
  state_->file = {};
  std::error_code ignored;
  if (!state_->hidden.empty()) fs::remove_all(state_->hidden, ignored);
  (void)std::signal(SIGXFSZ, state_->on_file_too_large);
}

Status NewFolder::RequireAbsent(const fs::path& path) {
  std::error_code unknown;
  return fs::exists(fs::symlink_status(WithParent(path), unknown)) ? Taken() : Status();
}

Result<NewFolder> NewFolder::Begin(const fs::path& path, uint64_t bytes) {
  TRY(RequireAbsent(path));
  NewFolder folder(std::make_unique<State>());
  State& state = *folder.state_;
  state.path = WithParent(path);
  const fs::path parent = state.path.parent_path();
  // Not mkdtemp, whose folder is private whatever the umask says.
  const fs::path hidden = parent / fmt::format(".weightd-partial-{:08x}", std::random_device()());
  if (mkdir(hidden.c_str(), kFolderMode) != 0) {
    const int number = errno;
    return WriteError("create a folder in " + Quoted(parent.string()), number);
  }
  state.hidden = hidden;
  // A drive with no limit reports no capacity.
  std::error_code unknown;
  const fs::space_info space = fs::space(hidden, unknown);
  if (!unknown && space.capacity != 0 && space.available < bytes) {
    return Fail(Code::kNoRoom, "it takes {}, and its drive has {} free; {}", FormatSize(bytes),
                FormatSize(space.available), kRoomRemedy);
  }
  return folder;
}

Status NewFolder::AddFile(const std::string& name, bool is_private) {
  TRY(FinishFile());
  const fs::path relative(name);
  if (relative.is_absolute() || std::count(relative.begin(), relative.end(), "..") != 0) {
    return Fail(Code::kInvalid, "{} would lie outside it", Quoted(name));
  }
  state_->action = "write " + Quoted(name);
  const fs::path path = state_->hidden / relative;
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (error) return WriteError(state_->action, error.value());
  for (fs::path folder = relative; folder.has_parent_path();) {
    state_->folders.insert(folder = folder.parent_path());
  }
  state_->file = Handle(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                             is_private ? kFileMode & S_IRWXU : kFileMode));
  return state_->file.valid() ? Status() : WriteError(state_->action);
}

Status NewFolder::Append(std::string_view bytes) {
  while (!bytes.empty()) {
    TRY(RequireUninterrupted());
    const ssize_t count =
        RetryInterrupted([&] { return write(state_->file.get(), bytes.data(), bytes.size()); });
    if (count < 0) return WriteError(state_->action);
    bytes.remove_prefix(count);
  }
  return {};
}

// A network drive may say only now that it is full.
Status NewFolder::FinishFile() {
  const Handle file = std::exchange(state_->file, {});
  if (file.valid() && fsync(file.get()) != 0 && errno != EINVAL) return WriteError(state_->action);
  return RequireUninterrupted();
}

Status NewFolder::Commit() {
  TRY(FinishFile());
  for (const fs::path& folder : state_->folders) SyncFolder(state_->hidden / folder);
  SyncFolder(state_->hidden);
  TRY(RenameToNewName(state_->hidden, state_->path));
  state_->hidden.clear();
  SyncFolder(state_->path.parent_path());
  return {};
}

}  // namespace weightd::os
