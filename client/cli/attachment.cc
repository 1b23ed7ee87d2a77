#include "client/cli/attachment.h"

namespace weightd::cli {
namespace {

Status Check(weightd_status status) {
  if (status == WEIGHTD_OK) return {};
  return Error{static_cast<Code>(status), weightd_last_error()};
}

}  // namespace

Result<Attachment> Attach(const std::string& name, const Globals& globals,
                          std::optional<NodeId> node) {
  weightd_attach_options options = WEIGHTD_ATTACH_OPTIONS_INIT;
  options.flags = WEIGHTD_ATTACH_LAZY;
  if (node) options.flags |= WEIGHTD_ATTACH_NODE;
  options.node = node.value_or(0);
  if (!globals.runtime_dir.empty()) options.runtime_dir = globals.runtime_dir.c_str();
  weightd_model* model = nullptr;
  TRY(Check(weightd_attach(name.c_str(), &options, &model)));
  return Attachment(model, weightd_detach);
}

Status ReadPacked(const weightd_tensor& tensor, uint64_t offset, std::span<char> buffer) {
  return Check(weightd_read_tensor(&tensor, offset, buffer.data(), buffer.size()));
}

}  // namespace weightd::cli
