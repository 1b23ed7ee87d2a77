#include "client/cli/views/placement_view.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <vector>

#include "client/cli/views/describe.h"
#include "common/base/size.h"
#include "common/base/text.h"

namespace weightd::cli {
namespace {

bool HasPolicy(const v1::Model& model) { return !model.numa().empty() && model.numa() != "none"; }

// Without a policy, a model is its own replica only on a host with one node.
bool PlacementMatters(const v1::Model& model) {
  return HasPolicy(model) || (model.replicas().empty() && !model.nodes().empty());
}

std::string PlacedSize(const v1::Model& model, uint64_t bytes) {
  return MarkEstimate(FormatSize(bytes), model.nodes_estimated());
}

std::string SizeOnNode(const v1::Model& model, uint32_t node) {
  const auto found = std::ranges::find(model.nodes(), node, &v1::NodeBytes::node);
  return found == model.nodes().end() ? "-" : PlacedSize(model, found->bytes());
}

}  // namespace

std::string PlacementTable(std::span<const NamedModel> models) {
  std::vector<const NamedModel*> shown;
  std::set<uint32_t> nodes;
  for (const NamedModel& each : models) {
    if (!PlacementMatters(*each.model)) continue;
    shown.push_back(&each);
    for (const v1::NodeBytes& share : each.model->nodes()) nodes.insert(share.node());
  }
  if (shown.empty()) return "";

  // The nodes come last, since a host may have more of them than a screen has room for.
  std::vector<Table::Column> columns = {{"MODEL"}, {"NUMA"}, {"MISPLACED", Table::kRight}};
  for (const uint32_t node : nodes)
    columns.push_back({fmt::format("NODE {}", node), Table::kRight});
  Table table(columns);
  for (const NamedModel* each : shown) {
    const v1::Model& model = *each->model;
    std::vector<std::string> row = {
        each->name, model.numa(),
        HasPolicy(model) ? PlacedSize(model, model.misplaced_bytes()) : "-"};
    for (const uint32_t node : nodes) row.push_back(SizeOnNode(model, node));
    table.Add(std::move(row));
  }
  return table.Render();
}

std::string PlacementLine(const v1::Model& model) {
  if (!PlacementMatters(model)) return "";
  std::vector<std::string> parts = {"NUMA " + Printable(model.numa())};
  if (model.replicas_size() > 1) parts.push_back(CountOf(model.replicas_size(), "replica"));
  for (const v1::NodeBytes& share : model.nodes()) {
    parts.push_back(fmt::format("{} on node {}", PlacedSize(model, share.bytes()), share.node()));
  }
  if (model.misplaced_bytes() != 0) {
    parts.push_back(PlacedSize(model, model.misplaced_bytes()) + " misplaced");
  }
  return fmt::format("{}\n", fmt::join(parts, ", "));
}

void AddPlacementFacts(const v1::Model& model, Table& table) {
  if (!PlacementMatters(model)) return;
  const auto share = [&](uint64_t bytes) {
    return fmt::format("{} ({})", PlacedSize(model, bytes), Percent(bytes, model.bytes()));
  };
  table.Add({"NUMA", model.numa()});
  for (const v1::NodeBytes& each : model.nodes()) {
    table.Add({fmt::format("Node {}", each.node()), share(each.bytes())});
  }
  if (HasPolicy(model)) table.Add({"Misplaced", share(model.misplaced_bytes())});
  if (model.replicas_size() < 2) return;  // The only replica is the model itself.
  for (const v1::Replica& replica : model.replicas()) {
    table.Add({fmt::format("Replica {}", replica.node()),
               replica.path().empty() ? "no path" : replica.path()});
  }
}

}  // namespace weightd::cli
