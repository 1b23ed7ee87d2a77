// What a probe has to work with, as plain values.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "client/probe/runs.h"
#include "common/base/result.h"
#include "common/os/topology.h"

namespace weightd::probe {

// The CPUs of one node that we may run on.
struct CpuGroup {
  Device device;
  std::vector<uint32_t> cpus;
};

struct Host {
  os::Topology topology;
  std::vector<CpuGroup> groups;  // None for a node without CPUs, or whose CPUs are not ours.
  os::HostMemory memory;
  Status placement;                                    // Whether pages may be steered and found.
  std::map<std::optional<NodeId>, uint64_t> reserved;  // Free hugetlb bytes by node, and in all.
};

Result<Host> ReadHost();

// All groups, or the one that `device` names.
Result<std::vector<CpuGroup>> ChooseGroups(const Host& host, std::optional<DeviceId> device);

// Gives kNoRoom, with the figures, unless the probe can take `bytes` and leave others a reserve.
Status RequireRoom(const Host& host, std::optional<NodeId> node, os::PageType type, uint64_t bytes);

// A report that has no runs yet.
Report StartReport(const std::vector<CpuGroup>& groups);

}  // namespace weightd::probe
