// Loading through attach.sock, for a member of the daemon's group.
#pragma once

#include "client/cli/command.h"
#include "client/cli/rpc/daemon.h"
#include "common/base/result.h"
#include "weightd/v1/model.pb.h"

namespace weightd::cli {

// As Daemon::Load, but a name that is taken keeps its model: that is an error if its source is
// another, and otherwise a note.
Result<v1::Model> LoadAsMember(const Globals& globals, const v1::LoadRequest& request,
                               const Daemon::Sink<v1::Progress>& sink);

}  // namespace weightd::cli
