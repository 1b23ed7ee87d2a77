#include "client/cli/views/top_view.h"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "client/cli/terminal/screen.h"
#include "client/cli/terminal/table.h"
#include "client/cli/views/describe.h"
#include "client/cli/views/placement_view.h"
#include "client/cli/views/status_view.h"
#include "common/base/size.h"
#include "common/base/text.h"

namespace weightd::cli {
namespace {

constexpr size_t kNarrowestStrip = 16;
constexpr size_t kWidestGauge = 40;

struct Row {
  const v1::Model* model;
  std::string name;
  std::string state;
};

// A long name keeps both ends: the end often holds what tells two models apart.
std::string Shorten(const std::string& name, size_t longest) {
  if (name.size() <= longest) return name;
  const size_t each = (longest - 2) / 2;
  return name.substr(0, each) + ".." + name.substr(name.size() - each);
}

std::vector<Row> RowsOf(const v1::GetStatusResponse& status, size_t columns) {
  const size_t longest = std::max<size_t>(columns / 3, 12);
  std::vector<Row> rows;
  for (const v1::Model& model : status.models()) {
    rows.push_back({&model, Shorten(model.name(), longest), StateOf(model)});
  }
  for (const v1::Model& model : status.retired()) {
    rows.push_back({&model, Shorten(model.name(), longest), "retired"});
  }
  return rows;
}

std::string TopHeading(const v1::GetStatusResponse& status, size_t columns, Style style) {
  const std::string budget = fmt::format("Budget: {} of {} used  ", FormatSize(status.used_bytes()),
                                         FormatSize(status.budget_bytes()));
  const size_t width = std::min(SubtractOrZero(columns, budget.size()), kWidestGauge);
  return fmt::format("weightd {}, pid {}\n{}{}\n{}{}", Printable(status.daemon_version()),
                     status.pid(), budget,
                     Gauge(status.used_bytes(), status.budget_bytes(), width, style),
                     Savings(status), Describe(status.pressure()));
}

// Each strip lies beside its row, or beneath it where that leaves too little room.
std::string ModelRows(const std::vector<Row>& rows, size_t columns, Style style) {
  Table table({{"NAME"},
               {"STATE"},
               {"PRIO", Table::kRight},
               {"SIZE", Table::kRight},
               {"RESIDENT", Table::kRight},
               {"LOCKED", Table::kRight}});
  for (const auto& [model, name, state] : rows) {
    table.Add({name, state, PriorityOf(*model), FormatSize(model->bytes()), ResidentPercent(*model),
               Percent(model->locked_bytes(), model->bytes())});
  }
  const std::string rendered = table.Render();
  const std::vector<std::string_view> lines = Lines(rendered);
  const size_t room = SubtractOrZero(columns, lines.front().size() + 2);
  const bool beside = room >= kNarrowestStrip;
  std::string text = fmt::format("{}\n", lines.front());
  for (size_t i = 0; i < rows.size(); ++i) {
    text += fmt::format("{}{}{}\n", lines[i + 1], beside ? "  " : "\n",
                        ResidencyStrip(*rows[i].model, beside ? room : columns, style));
  }
  const bool estimated =
      std::ranges::any_of(rows, [](const Row& row) { return row.model->resident_estimated(); });
  return text + StripLegend(style) + (estimated ? "  ~ estimated\n" : "\n");
}

std::string PlacementRows(const std::vector<Row>& rows) {
  std::vector<NamedModel> models;
  models.reserve(rows.size());
  for (const Row& row : rows) models.push_back({row.name, row.model});
  return PlacementTable(models);
}

std::string ClientRows(const std::vector<Row>& rows) {
  const bool with_node =
      std::ranges::any_of(rows, [](const Row& row) { return HasClientNodes(*row.model); });
  std::vector<Table::Column> columns = ClientColumns(with_node);
  columns.insert(columns.begin(), {"MODEL"});
  Table table(columns);
  bool any = false;
  for (const Row& row : rows) {
    for (const v1::Client& client : row.model->clients()) {
      std::vector<std::string> cells = ClientCells(client, with_node);
      cells.insert(cells.begin(), row.name);
      table.Add(std::move(cells));
      any = true;
    }
  }
  return any ? table.Render() : "";
}

}  // namespace

std::string TopView(const v1::GetStatusResponse& status, size_t columns, Style style) {
  const std::vector<Row> rows = RowsOf(status, columns);
  return Paragraphs({TopHeading(status, columns, style),
                     rows.empty() ? NoModels(status) : ModelRows(rows, columns, style),
                     PlacementRows(rows), LoadingTable(status), FailedTable(status),
                     DaemonNotes(status), ClientRows(rows)});
}

}  // namespace weightd::cli
