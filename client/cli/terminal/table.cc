#include "client/cli/terminal/table.h"

#include <fmt/core.h>

#include <algorithm>

#include "client/cli/terminal/screen.h"
#include "common/base/text.h"

namespace weightd::cli {
namespace {

// A wider cell pushes its own row out of line, and not all the others off the screen.
constexpr size_t kWidestColumn = 96;

}  // namespace

Table::Table(const std::vector<Column>& columns) : widths_(columns.size()) {
  std::vector<std::string> headings;
  for (const Column& column : columns) {
    aligns_.push_back(column.align);
    headings.push_back(column.heading);
  }
  if (!headings.front().empty()) Add(std::move(headings));
}

void Table::Add(std::vector<std::string> row) {
  row.resize(widths_.size());
  for (size_t i = 0; i < row.size(); ++i) {
    row[i] = Printable(row[i]);
    const size_t width = DisplayWidth(row[i]);
    if (width <= kWidestColumn) widths_[i] = std::max(widths_[i], width);
  }
  rows_.push_back(std::move(row));
}

std::string Table::Render() const {
  std::string text;
  for (const std::vector<std::string>& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i) {
      text += aligns_[i] == kLeft ? fmt::format("{:<{}}  ", row[i], widths_[i])
                                  : fmt::format("{:>{}}  ", row[i], widths_[i]);
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

}  // namespace weightd::cli
