#include "client/cli/rpc/attachment.h"

#include <algorithm>
#include <chrono>

#include "client/cli/rpc/reach.h"

namespace weightd::cli {
namespace {

Status Check(weightd_status status) {
  if (status == WEIGHTD_OK) return {};
  return Error{static_cast<Code>(status), weightd_last_error()};
}

}  // namespace

Result<Attachment> Attach(const std::string& name, const Globals& globals,
                          std::optional<NodeId> node, os::Deadline deadline) {
  weightd_attach_options options = WEIGHTD_ATTACH_OPTIONS_INIT;
  options.flags = WEIGHTD_ATTACH_LAZY;
  if (node) options.flags |= WEIGHTD_ATTACH_NODE;
  options.node = node.value_or(0);
  if (!globals.runtime_dir.empty()) options.runtime_dir = globals.runtime_dir.c_str();
  const os::Deadline now = os::Deadline::clock::now();
  if (deadline != os::Deadline::max()) {
    const int64_t left = std::chrono::ceil<std::chrono::milliseconds>(deadline - now).count();
    options.timeout_ms = static_cast<uint32_t>(std::clamp<int64_t>(left, 1, UINT32_MAX));
  }
  weightd_model* model = nullptr;
  const weightd_status status = weightd_attach(name.c_str(), &options, &model);
  // If it is the socket that refused us, this says how to be let in.
  if (static_cast<Code>(status) == Code::kDenied) TRY(ReachForAttaching(globals, now));
  TRY(Check(status));
  return Attachment(model, weightd_detach);
}

Status ReadPacked(const weightd_tensor& tensor, uint64_t offset, std::span<char> buffer) {
  return Check(weightd_read_tensor(&tensor, offset, buffer.data(), buffer.size()));
}

}  // namespace weightd::cli
