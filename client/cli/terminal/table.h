#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace weightd::cli {

// Text in aligned columns. Cells may hold anything: they are made printable, and never cut.
class Table {
 public:
  enum Align : uint8_t { kLeft, kRight };
  struct Column {
    std::string heading;
    Align align = kLeft;
  };

  // There is no heading row if the first heading is empty.
  explicit Table(const std::vector<Column>& columns);

  // Cells beyond the last column are dropped.
  void Add(std::vector<std::string> row);
  std::string Render() const;

 private:
  std::vector<Align> aligns_;
  std::vector<size_t> widths_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace weightd::cli
