#include "common/os/new_folder.h"

#include <algorithm>
#include <random>
#include <vector>

#include "common/base/text.h"
#include "common/os/file.h"
#include "common/os/interruption.h"
#include "common/os/windows/win32.h"

namespace weightd::os {

namespace {

namespace fs = std::filesystem;

Error Taken() {
  return Fail(Code::kConflict, "it exists already; remove it, or choose a new name");
}

Status RequireUninterrupted() {
  return Interruption::IsRequested() ? Fail(Code::kCancelled, "interrupted") : Status();
}

}  // namespace

struct NewFolder::State {
  // Fails if it exists.
  Status MakeFolder(const fs::path& folder) {
    std::wstring long_path = LongPath(folder);
    if (!CreateDirectoryW(long_path.c_str(), nullptr)) {
      const DWORD number = GetLastError();
      return SystemError("create a folder in " + Quoted(folder.parent_path().string()), number);
    }
    made.push_back(std::move(long_path));
    return {};
  }

  fs::path path;
  fs::path hidden;
  std::vector<std::wstring> made;  // What is ours to remove, parents first.
  File file;
  std::string name;  // Of `file`.
  uint64_t written = 0;
  Interruption interruption;
};

NewFolder::NewFolder(std::unique_ptr<State> state) : state_(std::move(state)) {}

NewFolder::NewFolder(NewFolder&&) noexcept = default;

NewFolder::~NewFolder() {
  if (!state_) return;
  state_->file = {};
  for (; !state_->made.empty(); state_->made.pop_back()) {
    if (!DeleteFileW(state_->made.back().c_str())) RemoveDirectoryW(state_->made.back().c_str());
  }
}

Status NewFolder::RequireAbsent(const fs::path& path) {
  return GetFileAttributesW(LongPath(path).c_str()) == INVALID_FILE_ATTRIBUTES ? Status() : Taken();
}

Result<NewFolder> NewFolder::Begin(const fs::path& path, uint64_t bytes) {
  TRY(RequireAbsent(path));
  NewFolder folder(std::make_unique<State>());
  State& state = *folder.state_;
  state.path = FullPath(path);
  state.hidden =
      state.path.parent_path() / fmt::format(".weightd-partial-{:08x}", std::random_device()());
  TRY(state.MakeFolder(state.hidden));
  ULARGE_INTEGER free{};
  if (GetDiskFreeSpaceExW((LongPath(state.hidden) + L'\\').c_str(), &free, nullptr, nullptr) &&
      free.QuadPart < bytes) {
    return Fail(Code::kNoRoom,
                "it takes {}, and its drive has {} free; free some space, or choose another drive",
                FormatSize(bytes), FormatSize(free.QuadPart));
  }
  return folder;
}

Status NewFolder::AddFile(const std::string& name, bool /*is_private*/) {
  TRY(FinishFile());
  const fs::path relative(name);
  // A colon names a drive, or a hidden stream of another file.
  if (relative.has_root_path() || name.find(':') != std::string::npos ||
      std::count(relative.begin(), relative.end(), "..") != 0) {
    return Fail(Code::kInvalid, "{} would lie outside it", Quoted(name));
  }
  fs::path folder = state_->hidden;
  for (const fs::path& step : relative.parent_path()) {
    folder /= step;
    if (RequireAbsent(folder).ok()) TRY(state_->MakeFolder(folder));
  }
  state_->name = Quoted(name);
  state_->file = TRY(File::Create(state_->hidden / relative).About(state_->name));
  state_->made.push_back(LongPath(state_->hidden / relative));
  state_->written = 0;
  return {};
}

Status NewFolder::Append(std::string_view bytes) {
  while (!bytes.empty()) {
    TRY(RequireUninterrupted());
    const std::string_view piece = bytes.substr(0, 16 * kMiB);
    TRY(state_->file.WriteAt(state_->written, std::as_bytes(std::span(piece))).About(state_->name));
    state_->written += piece.size();
    bytes.remove_prefix(piece.size());
  }
  return {};
}

Status NewFolder::FinishFile() {
  const File file = std::exchange(state_->file, {});
  if (file.handle().valid() && !FlushFileBuffers(Raw(file.handle())))
    return Status(SystemError("flush it")).About(state_->name);
  return RequireUninterrupted();
}

Status NewFolder::Commit() {
  TRY(FinishFile());
  const std::wstring from = LongPath(state_->hidden);
  const std::wstring to = LongPath(state_->path);
  if (!MoveFileExW(from.c_str(), to.c_str(), MOVEFILE_WRITE_THROUGH)) {
    return GetLastError() == ERROR_ALREADY_EXISTS ? Taken() : SystemError("put it in place");
  }
  state_->made.clear();
  return {};
}

}  // namespace weightd::os
