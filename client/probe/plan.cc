#include "client/probe/plan.h"

#include <algorithm>
#include <bit>

#include "common/base/size.h"

namespace weightd::probe {
namespace {

constexpr uint64_t kSmallestDefaultRange = 4 * kKiB;
// A node that cannot spare this much is left out, rather than spoil the figures of all the others.
constexpr uint64_t kLeastFittedRange = 16 * kMiB;

using MaybeNodes = std::vector<std::optional<NodeId>>;

Result<MaybeNodes> ChooseNodes(const Request& request, const Host& host, std::vector<Note>& notes) {
  std::vector<NodeId> nodes = host.topology.MemoryNodes();
  const bool has_choice = nodes.size() > 1;
  if (request.memory_node) {
    TRY(host.topology.RequireMemoryOn(*request.memory_node).About("--memory-node"));
    nodes = {*request.memory_node};
  }
  if (nodes.empty()) return Fail(Code::kSystem, "no NUMA node lists memory that we may use");
  if (host.placement.ok()) return MaybeNodes(nodes.begin(), nodes.end());

  const Error& why = host.placement.error();
  if (!has_choice) {
    notes.push_back({"placement", fmt::format("{}; but only node {} can hold the memory",
                                              why.message, nodes.front())});
    return MaybeNodes{nodes.front()};
  }
  constexpr const char* kRemedy = "in a container, add CAP_SYS_NICE";
  if (request.memory_node) return Fail(why.code, "--memory-node: {}; {}", why.message, kRemedy);
  notes.push_back({"placement", why.message + ", so the memory's node is unknown", kRemedy});
  return MaybeNodes{std::nullopt};
}

// Far beyond the caches, so that the largest range measures memory.
uint64_t IdealRange(const Plan& plan) {
  uint64_t cache = 0;
  for (const CpuGroup& group : plan.groups) cache = std::max(cache, group.device.cache_bytes);
  return std::max(std::clamp(std::bit_ceil(4 * cache), 256 * kMiB, 2 * kGiB), plan.strides.max);
}

uint64_t FitRange(uint64_t ideal, const Host& host, const MaybeNodes& nodes, os::PageType type) {
  uint64_t range = ideal;
  for (const std::optional<NodeId> node : nodes) {
    for (uint64_t bytes = range; bytes >= kLeastFittedRange; bytes /= 2) {
      if (!RequireRoom(host, node, type, bytes).ok()) continue;
      range = bytes;
      break;
    }
  }
  return range;
}

std::optional<NodeId> NearestNode(const Plan& plan, const os::Topology& topology) {
  const auto& distances = topology.Find(*plan.groups.front().device.cpu_node)->distances;
  return std::ranges::min(plan.targets, {},
                          [&](const Target& target) {
                            return target.node && distances.contains(*target.node)
                                       ? distances.at(*target.node)
                                       : UINT32_MAX;
                          })
      .node;
}

}  // namespace

Result<Plan> MakePlan(const Request& request, const Host& host) {
  using enum os::PageType;
  Plan plan{.strides = request.strides, .order = request.order, .repeat = request.repeat};
  plan.groups = TRY(ChooseGroups(host, request.device));
  const MaybeNodes nodes = TRY(ChooseNodes(request, host, plan.notes));

  if (request.ranges) {
    plan.ranges = *request.ranges;
  } else {
    const uint64_t ideal = IdealRange(plan);
    plan.ranges = {kSmallestDefaultRange,
                   FitRange(ideal, host, nodes, request.page_type.value_or(kSmall))};
    if (plan.ranges.max < ideal) {
      plan.notes.push_back({"room", fmt::format("there is no room for {}, so ranges end at {}",
                                                FormatSize(ideal), FormatSize(plan.ranges.max))});
    }
  }
  if (plan.strides.min > plan.ranges.max) {
    return Fail(Code::kInvalid,
                "a stride of {} does not fit in a range of {}; lower --stride or raise --range",
                FormatSize(plan.strides.min), FormatSize(plan.ranges.max));
  }

  std::optional<Error> first_failure;
  for (const std::optional<NodeId> node : nodes) {
    for (const os::PageType type : {kSmall, kTransparentHuge, kReservedHuge}) {
      if (request.page_type.value_or(type) != type) continue;
      const Status room = RequireRoom(host, node, type, plan.ranges.max);
      if (room.ok()) {
        plan.targets.push_back({node, type});
        continue;
      }
      // The error names the node, if it is the node's fault.
      plan.notes.push_back(SkipNote({std::nullopt, type}, room.error()));
      if (!first_failure) first_failure = room.error();
    }
  }
  if (plan.targets.empty()) return *first_failure;
  plan.home = NearestNode(plan, host.topology);
  return plan;
}

Note SkipNote(const Target& target, const Error& why) {
  const std::string place = target.node ? fmt::format(" on node {}", *target.node) : "";
  return {"skipped",
          fmt::format("skipped {} pages{}: {}", NameOf(target.page_type), place, why.message)};
}

}  // namespace weightd::probe
