#include "client/cli/tensor_table.h"

#include <fmt/format.h>

#include <algorithm>

#include "client/cli/describe.h"
#include "client/cli/table.h"
#include "common/base/size.h"

namespace weightd::cli {

std::string TensorTable(const google::protobuf::RepeatedPtrField<v1::Tensor>& tensors,
                        bool resident_estimated) {
  std::vector<Table::Column> columns = {{"NAME"}, {"DTYPE"}, {"SHAPE"}, {"SIZE", Table::kRight}};
  const bool residency = !tensors.empty() && tensors[0].has_resident_bytes();
  if (residency) columns.push_back({"RESIDENT", Table::kRight});
  if (std::any_of(tensors.begin(), tensors.end(), std::mem_fn(&v1::Tensor::has_scale))) {
    columns.push_back({"SCALE", Table::kRight});
  }
  Table table(columns);
  for (const v1::Tensor& tensor : tensors) {
    std::vector<std::string> row = {tensor.name(), tensor.dtype(),
                                    fmt::format("[{}]", fmt::join(tensor.shape(), ", ")),
                                    FormatSize(tensor.bytes())};
    if (residency) {
      row.push_back(
          MarkEstimate(Percent(tensor.resident_bytes(), tensor.bytes()), resident_estimated));
    }
    row.push_back(tensor.has_scale() ? fmt::to_string(tensor.scale()) : "-");
    table.Add(std::move(row));
  }
  return table.Render();
}

}  // namespace weightd::cli
