// Finding the daemon's sockets, and saying who may use them. Each function gives kDenied if this
// user may not, and then says who may, and how to become one of them.
#pragma once

#include <filesystem>
#include <string_view>

#include "client/cli/command.h"
#include "common/base/result.h"
#include "common/os/rpc.h"
#include "common/os/socket.h"

namespace weightd::cli {

Result<os::Connection> ReachForAttaching(const Globals& globals, os::Deadline deadline);

struct ReachedRpc {
  std::filesystem::path socket;
  os::RpcEndpoint endpoint;
};

// `socket` is one of the other two in os/paths.h.
Result<ReachedRpc> ReachRpc(const Globals& globals, std::string_view socket, os::Deadline deadline);

}  // namespace weightd::cli
