#include "client/cli/rpc/reach.h"

#include <filesystem>
#include <optional>
#include <vector>

#include "common/base/text.h"
#include "common/os/ownership.h"
#include "common/os/paths.h"
#include "common/os/process.h"

namespace weightd::cli {
namespace {

Error OnlyOperators(const os::Ownership& folder) {
  return Fail(Code::kDenied,
              "only the daemon's user ({}) and root may do that; members of its group may load "
              "and use models. Run it with sudo",
              Quoted(os::UserName(folder.user_id)));
}

Error OnlyItsUser(const std::filesystem::path& path, const os::Ownership& folder) {
  return Fail(Code::kDenied,
              "the daemon at {} serves only its own user ({}) and root; run this as one of them, "
              "or restart the daemon with `--group GROUP`",
              Quoted(path.string()), Quoted(os::UserName(folder.user_id)));
}

Error OnlyItsGroup(const std::filesystem::path& path, const os::Ownership& folder) {
  const std::string group = Printable(os::GroupName(folder.group_id));
  return Fail(Code::kDenied,
              "the daemon at {0} serves only the group '{1}'; join it with `sudo usermod -aG {1} "
              "{2}` and log in again, or give a unit SupplementaryGroups={1}, or a container "
              "--group-add {3}",
              Quoted(path.string()), group, Printable(os::UserName(os::UserId())), folder.group_id);
}

// Nobody who is shut out can ask the daemon, but the runtime folder shows whom it lets in.
Error ExplainDenial(const std::filesystem::path& path, std::string_view socket, const Error& denial,
                    os::Deadline deadline) {
  const Result<os::Ownership> folder = os::OwnershipOf(path);
  if (!folder.ok() || folder->user_id == os::UserId()) return denial;
  if (socket == os::kAdminSocket) {
    const Result<std::filesystem::path> reader = os::SearchForDaemon(
        {&path, 1}, os::kStatusSocket, [&](const std::filesystem::path& status) -> Status {
          TRY(os::FindRpcEndpoint(status, deadline));
          return {};
        });
    if (reader.ok()) return OnlyOperators(*folder);
    if (reader.error().code != Code::kDenied) return reader.error();
  }
  if (!folder->Allows(std::filesystem::perms::group_exec)) return OnlyItsUser(path, *folder);
  return os::IsInGroup(folder->group_id) ? denial : OnlyItsGroup(path, *folder);
}

// Gives the socket for which `attempt` succeeded.
Result<std::filesystem::path> Reach(
    const Globals& globals, std::string_view socket, os::Deadline deadline,
    const std::function<Status(const std::filesystem::path&)>& attempt) {
  const std::vector<std::filesystem::path> folders =
      globals.runtime_dir.empty() ? os::RuntimeFoldersToSearch()
                                  : std::vector<std::filesystem::path>{globals.runtime_dir};
  return os::SearchForDaemon(folders, socket, [&](const std::filesystem::path& path) -> Status {
    Status reached = attempt(path);
    if (reached.ok() || reached.error().code != Code::kDenied) return reached;
    return ExplainDenial(path.parent_path(), socket, reached.error(), deadline);
  });
}

}  // namespace

Result<os::Connection> ReachForAttaching(const Globals& globals, os::Deadline deadline) {
  std::optional<os::Connection> connection;
  TRY(Reach(globals, os::kAttachSocket, deadline, [&](const std::filesystem::path& path) -> Status {
    connection = TRY(os::Connection::Connect(path, deadline));
    return {};
  }));
  return *std::move(connection);
}

Result<ReachedRpc> ReachRpc(const Globals& globals, std::string_view socket,
                            os::Deadline deadline) {
  ReachedRpc reached;
  reached.socket =
      TRY(Reach(globals, socket, deadline, [&](const std::filesystem::path& path) -> Status {
        reached.endpoint = TRY(os::FindRpcEndpoint(path, deadline));
        return {};
      }));
  return reached;
}

}  // namespace weightd::cli
