#include "client/cli/tensor_table.h"

#include <fmt/format.h>

#include <algorithm>

#include "client/cli/table.h"
#include "common/base/size.h"

namespace weightd::cli {

std::string TensorTable(const google::protobuf::RepeatedPtrField<v1::Tensor>& tensors) {
  std::vector<Table::Column> columns = {{"NAME"}, {"DTYPE"}, {"SHAPE"}, {"SIZE", Table::kRight}};
  if (std::any_of(tensors.begin(), tensors.end(), std::mem_fn(&v1::Tensor::has_scale))) {
    columns.push_back({"SCALE", Table::kRight});
  }
  Table table(columns);
  for (const v1::Tensor& tensor : tensors) {
    table.Add({tensor.name(), tensor.dtype(), fmt::format("[{}]", fmt::join(tensor.shape(), ", ")),
               FormatSize(tensor.bytes()),
               tensor.has_scale() ? fmt::to_string(tensor.scale()) : "-"});
  }
  return table.Render();
}

}  // namespace weightd::cli
