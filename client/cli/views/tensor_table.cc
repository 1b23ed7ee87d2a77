#include "client/cli/views/tensor_table.h"

#include <fmt/format.h>

#include <algorithm>

#include "client/cli/terminal/table.h"
#include "client/cli/views/describe.h"
#include "common/base/size.h"

namespace weightd::cli {
namespace {

// "0-511@0 512-1023@1": the first and last row of each range, and its node.
std::string RowRangesCell(const v1::Tensor& tensor) {
  std::vector<std::string> ranges;
  for (const v1::RowRange& range : tensor.row_ranges()) {
    ranges.push_back(fmt::format("{}-{}@{}", range.first_row(),
                                 range.first_row() + range.row_count() - 1, range.node()));
  }
  return ranges.empty() ? "-" : fmt::to_string(fmt::join(ranges, " "));
}

}  // namespace

std::string TensorTable(const google::protobuf::RepeatedPtrField<v1::Tensor>& tensors,
                        bool resident_estimated) {
  std::vector<Table::Column> columns = {{"NAME"}, {"DTYPE"}, {"SHAPE"}, {"SIZE", Table::kRight}};
  const bool residency = !tensors.empty() && tensors[0].has_resident_bytes();
  if (residency) columns.push_back({"RESIDENT", Table::kRight});
  const bool scaled = std::ranges::any_of(tensors, &v1::Tensor::has_scale);
  if (scaled) columns.push_back({"SCALE", Table::kRight});
  const bool split = std::ranges::any_of(tensors, &v1::Tensor::row_ranges_size);
  if (split) columns.push_back({"ROWS@NODE"});
  Table table(columns);
  for (const v1::Tensor& tensor : tensors) {
    std::vector<std::string> row = {tensor.name(), tensor.dtype(),
                                    fmt::format("[{}]", fmt::join(tensor.shape(), ", ")),
                                    FormatSize(tensor.bytes())};
    if (residency) {
      row.push_back(
          MarkEstimate(Percent(tensor.resident_bytes(), tensor.bytes()), resident_estimated));
    }
    if (scaled) row.push_back(tensor.has_scale() ? fmt::to_string(tensor.scale()) : "-");
    if (split) row.push_back(RowRangesCell(tensor));
    table.Add(std::move(row));
  }
  return table.Render();
}

}  // namespace weightd::cli
