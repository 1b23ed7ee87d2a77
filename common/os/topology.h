// The host's NUMA nodes, and the CPUs that a thread runs on.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "common/base/numa_policy.h"
#include "common/base/result.h"
#include "common/os/host_memory.h"

namespace weightd::os {

struct Node {
  NodeId id = 0;
  std::vector<uint32_t> cpus;  // Sorted. All that are online, whether or not we may use them.
  HostMemory memory;           // Zero for a node that has none.
  bool memory_allowed = true;  // By our cpuset.
  std::map<NodeId, uint32_t> distances;  // As the firmware rates them; 10 is local.

  bool CanHoldPages() const { return memory.total > 0 && memory_allowed; }
};

struct Topology {
  std::vector<Node> nodes;  // In order. Their numbers may have gaps.

  // These give null if there is none.
  const Node* Find(NodeId id) const;
  const Node* NodeOfCpu(uint32_t cpu) const;
  // The error names the node, and those that would do.
  Status RequireMemoryOn(NodeId id) const;
  std::vector<NodeId> MemoryNodes() const;
  // If one node has all the memory, no page can be anywhere else.
  std::optional<NodeId> OnlyMemoryNode() const;
};

// `root` is where the kernel's /proc and /sys are found. A kernel that shows no nodes has one.
Result<Topology> ReadTopology(const std::filesystem::path& root = "/");
Result<HostMemory> ReadNodeMemory(NodeId id, const std::filesystem::path& root = "/");

// What may be taken of a node, leaving a reserve for the processes that are bound to it.
uint64_t SpareOf(const HostMemory& node);

// These are about the calling thread.
std::vector<uint32_t> AllowedCpus();
std::optional<uint32_t> CurrentCpu();
Status RunOnCpus(std::span<const uint32_t> cpus);

}  // namespace weightd::os
