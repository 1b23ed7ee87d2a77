#include "client/cli/rpc/warming.h"

#include "client/cli/rpc/attachment.h"
#include "client/cli/rpc/daemon.h"
#include "client/cli/terminal/output.h"
#include "common/base/text.h"

namespace weightd::cli {

Status WarmEvicted(const std::string& name, const Globals& globals, os::Deadline deadline) {
  Tell(fmt::format("{} was evicted; warming it again.\n", Quoted(name)));
  const Result<Daemon> admin = Daemon::Connect(globals, Daemon::Intent::kChange, deadline);
  if (admin.ok()) {
    TRY(admin->Prefetch(name, {}, /*wait=*/true));
  } else {
    // Only the daemon's user may use admin.sock, but anyone's attach warms a model too.
    TRY(Attach(name, globals, std::nullopt, deadline));
  }
  return {};
}

}  // namespace weightd::cli
