#include "common/os/topology.h"

#include <algorithm>

#include "common/base/size.h"

namespace weightd::os {

const Node* Topology::Find(NodeId id) const {
  const auto found = std::ranges::find(nodes, id, &Node::id);
  return found == nodes.end() ? nullptr : &*found;
}

const Node* Topology::NodeOfCpu(uint32_t cpu) const {
  const auto found = std::ranges::find_if(
      nodes, [&](const Node& node) { return std::ranges::binary_search(node.cpus, cpu); });
  return found == nodes.end() ? nullptr : &*found;
}

Status Topology::RequireMemoryOn(NodeId id) const {
  const Node* node = Find(id);
  if (node != nullptr && node->CanHoldPages()) return {};
  std::string_view fault = "does not exist on this host";
  if (node != nullptr) {
    fault = node->memory.total == 0 ? "has no memory" : "is outside the cpuset (cpuset.mems)";
  }
  return Fail(Code::kInvalid, "node {} {}; choose from {}", id, fault, FormatIdList(MemoryNodes()));
}

std::vector<NodeId> Topology::MemoryNodes() const {
  std::vector<NodeId> ids;
  for (const Node& node : nodes) {
    if (node.CanHoldPages()) ids.push_back(node.id);
  }
  return ids;
}

std::optional<NodeId> Topology::OnlyMemoryNode() const {
  const auto has_memory = [](const Node& node) { return node.memory.total > 0; };
  if (std::ranges::count_if(nodes, has_memory) != 1) return std::nullopt;
  return std::ranges::find_if(nodes, has_memory)->id;
}

uint64_t SpareOf(const HostMemory& node) {
  return SubtractOrZero(node.available, std::clamp(node.total / 32, 32 * kMiB, 2 * kGiB));
}

}  // namespace weightd::os
