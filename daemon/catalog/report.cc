#include "daemon/catalog/report.h"

#include "common/base/text.h"
#include "common/os/process.h"
#include "common/wire/descriptors.h"

namespace weightd::catalog {
namespace {

void DescribeVersion(const Version& version, v1::Model& out) {
  const Content& content = *version.content;
  out.set_version(version.id);
  out.set_format(content.checkpoint.format);
  out.set_backing(version.backing);
  out.set_tensor_count(content.checkpoint.tensors.size());
  out.set_file_count(content.checkpoint.files.size());
  out.set_bytes(content.checkpoint.Bytes());
  out.set_huge_page_bytes(content.resident.huge_bytes);
  for (const Note& note : content.resident.notes) *out.add_notes() = wire::Encode(note);
}

void DescribeClient(const Lease& lease, v1::Client& out) {
  out.set_pid(lease.peer.process_id);
  out.set_uid(lease.peer.user_id);
  out.set_attached_seconds(
      std::chrono::duration_cast<std::chrono::seconds>(Clock::now() - lease.since).count());
}

void DescribeModel(const Inventory& inventory, const std::string& name, const Model& model,
                   v1::Model& out) {
  out.set_name(name);
  *out.mutable_source() = model.origin.request.source();
  out.set_backing_reason(model.origin.backing_reason);
  out.set_path(ToUtf8(model.path.string()));
  for (const Note& note : model.origin.notes) *out.add_notes() = wire::Encode(note);
  DescribeVersion(*model.version, out);
  for (const auto& [id, lease] : model.version->leases) {
    // A client is listed under the name that it used, for as long as that names this version.
    const auto used = inventory.models.find(lease.name);
    const bool listed_there =
        used != inventory.models.end() && used->second.version == model.version;
    if (lease.name == name || !listed_there) DescribeClient(lease, *out.add_clients());
  }
}

void DescribeRetired(const Version& version, v1::Model& out) {
  out.set_name(version.last_name);
  *out.mutable_source() = version.last_source;
  DescribeVersion(version, out);
  for (const auto& [id, lease] : version.leases) DescribeClient(lease, *out.add_clients());
}

void AskKernel(const Content& content, v1::Model& out) {
  out.set_locked_bytes(content.resident.image->LockedBytes());
  out.set_resident_bytes(content.resident.image->ResidentBytes());
  for (v1::Client& client : *out.mutable_clients())
    client.set_command(os::ProcessName(client.pid()));
}

}  // namespace

Result<StatusDraft> DraftStatus(const Inventory& inventory, const Loader& loader,
                                std::string_view name) {
  const auto wanted = [&](const std::string& other) { return name.empty() || other == name; };
  StatusDraft draft;
  v1::GetStatusResponse& response = draft.response;
  for (const auto& [model_name, model] : inventory.models) {
    if (!wanted(model_name)) continue;
    DescribeModel(inventory, model_name, model, *response.add_models());
    draft.contents.push_back(model.version->content);
  }
  for (const auto& [id, request] : loader.requests()) {
    if (!wanted(request.name)) continue;
    v1::PendingLoad& pending = *response.add_loading();
    pending.set_name(request.name);
    *pending.mutable_source() = request.origin.request.source();
    *pending.mutable_progress() = Loader::ProgressOf(request);
  }
  if (!name.empty() && response.loading().empty()) TRY(inventory.FindModel(name));
  for (const auto& version : inventory.versions) {
    if (!version->content || inventory.IsNamed(*version) || !wanted(version->last_name)) continue;
    DescribeRetired(*version, *response.add_retired());
    draft.contents.push_back(version->content);
  }
  response.set_used_bytes(inventory.ChargedBytes());
  response.set_pid(os::ProcessId());
  response.set_daemon_version(WEIGHTD_VERSION);
  return draft;
}

v1::GetStatusResponse CompleteStatus(StatusDraft& draft) {
  auto content = draft.contents.begin();
  for (v1::Model& model : *draft.response.mutable_models()) AskKernel(**content++, model);
  for (v1::Model& model : *draft.response.mutable_retired()) AskKernel(**content++, model);
  return std::move(draft.response);
}

}  // namespace weightd::catalog
