#include "client/cli/doctor/facts.h"

#include <algorithm>

#include "client/cli/rpc/daemon.h"
#include "client/cli/weights/weight_paths.h"
#include "common/os/host_memory.h"
#include "common/os/paths.h"
#include "common/os/process.h"
#include "common/os/topology.h"

namespace weightd::cli {
namespace {

template <typename T>
std::optional<T> IfKnown(Result<T> result) {
  return result.ok() ? std::optional<T>(*std::move(result)) : std::nullopt;
}

Place PlaceAt(const std::filesystem::path& path) { return {path, IfKnown(os::OwnershipOf(path))}; }

std::filesystem::path WithoutLinks(const std::filesystem::path& path) {
  std::error_code unseen;
  const std::filesystem::path real = std::filesystem::weakly_canonical(path, unseen);
  return unseen ? path : real;
}

std::optional<os::Mount> MountOf(const Place& folder, std::optional<uint32_t> process_id) {
  return IfKnown(os::ReadMount(WithoutLinks(folder.path), process_id));
}

void GatherFromShell(const Globals& globals, Facts& facts) {
  facts.user_id = os::UserId();
  facts.budget_bytes = IfKnown(os::ReadHostMemory()).value_or(os::HostMemory()).total / 2;
  facts.rights = IfKnown(os::ReadProcessRights(std::nullopt));
  facts.runtime_dir = PlaceAt(globals.runtime_dir.empty() ? os::DefaultRuntimeFolder().string()
                                                          : globals.runtime_dir);
  facts.store_dir = PlaceAt(os::DefaultStoreFolder());
  facts.state_dir = PlaceAt(os::DefaultStateFolder());
  facts.store_mount = MountOf(facts.store_dir, std::nullopt);
  facts.state_mount = MountOf(facts.state_dir, std::nullopt);
}

void GatherFolders(const Daemon& daemon, Facts& facts) {
  const auto process_id = facts.rights ? std::optional(daemon.process_id()) : std::nullopt;
  // A daemon owns its folders. One that it does not own only has the same path in our container.
  const auto own_folder = [&](const std::filesystem::path& path) {
    Place folder = PlaceAt(path);
    if (folder.ownership && folder.ownership->user_id != facts.user_id) folder.ownership.reset();
    return folder;
  };
  const auto mount_of = [&](const Place& folder) {
    return process_id || folder.ownership ? MountOf(folder, process_id) : std::nullopt;
  };
  facts.runtime_dir = own_folder(daemon.runtime_dir());
  facts.store_dir = own_folder(facts.status.store_dir());
  facts.state_dir = own_folder(facts.status.setup().state_dir());
  facts.store_mount = mount_of(facts.store_dir);
  facts.state_mount = mount_of(facts.state_dir);
  for (const std::string& root : facts.status.setup().model_roots()) {
    facts.model_roots.push_back(PlaceAt(root));
  }
}

void GatherMappedModels(const Daemon& daemon, Facts& facts) {
  for (const v1::Model& model : facts.status.models()) {
    if (model.backing() != v1::BACKING_MAP || model.state() != v1::Model::STATE_SERVING) continue;
    const Result<v1::GetMetadataResponse> metadata = daemon.GetMetadata(model.name());
    if (!metadata.ok()) continue;  // It was unloaded meanwhile.
    MappedModel& mapped = facts.mapped_models.emplace_back(MappedModel{model.name()});
    for (const std::filesystem::path& file : WeightPaths(model, *metadata)) {
      mapped.files.push_back(PlaceAt(WithoutLinks(file)));
    }
  }
}

Status GatherFromDaemon(const Globals& globals, Facts& facts) {
  const Daemon daemon = TRY(Daemon::Connect(globals, Daemon::Intent::kRead));
  facts.status = TRY(daemon.GetStatus(""));
  facts.is_operator = Daemon::Connect(globals, Daemon::Intent::kChange).ok();
  facts.user_id = facts.status.setup().uid();
  facts.budget_bytes = facts.status.budget_bytes();
  // Behind a proxy, or from a container, the process of that number is not the daemon.
  facts.rights = IfKnown(os::ReadProcessRights(daemon.process_id()));
  if (facts.rights && facts.rights->own_id != facts.status.pid()) facts.rights.reset();
  GatherFolders(daemon, facts);
  GatherMappedModels(daemon, facts);
  return {};
}

}  // namespace

Facts GatherFacts(const Globals& globals) {
  Facts facts{.kernel = os::ReadKernelSettings()};
  if (const Result<os::Topology> topology = os::ReadTopology(); topology.ok()) {
    facts.memory_nodes = static_cast<size_t>(std::ranges::count_if(
        topology->nodes, [](const os::Node& node) { return node.memory.total > 0; }));
  }
  if (const Status asked = GatherFromDaemon(globals, facts); !asked.ok()) {
    facts.unreachable = asked.error();
  }
  if (facts.no_daemon_runs()) GatherFromShell(globals, facts);
  return facts;
}

}  // namespace weightd::cli
