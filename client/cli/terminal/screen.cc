#include "client/cli/terminal/screen.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstdint>

namespace weightd::cli {
namespace {

constexpr char kEscape = '\x1b';

// Removes and returns one character or one colour sequence.
std::string_view TakeUnit(std::string_view& text) {
  const size_t size = text.front() == kEscape
                          ? std::min(text.find('m'), text.size()) + 1
                          : std::max(1, std::countl_one(static_cast<uint8_t>(text.front())));
  const std::string_view unit = text.substr(0, size);
  text.remove_prefix(unit.size());
  return unit;
}

}  // namespace

// fmt knows how many columns each character takes, but shows it only in how much it pads.
size_t DisplayWidth(std::string_view text) {
  const size_t padding = fmt::formatted_size("{:{}}", text, text.size()) - text.size();
  return text.size() - padding;
}

std::vector<std::string_view> Lines(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    lines.push_back(text.substr(0, text.find('\n')));
    text.remove_prefix(std::min(lines.back().size() + 1, text.size()));
  }
  return lines;
}

std::string Clip(std::string_view line, size_t columns, bool unicode) {
  std::string clipped;
  for (size_t used = 0; !line.empty();) {
    const std::string_view unit = TakeUnit(line);
    if (unit.front() == kEscape) {
      clipped += unit;
      continue;
    }
    const size_t width = DisplayWidth(unit);
    used += width;
    if (used > columns) continue;
    clipped += unicode || unit.size() == 1 ? std::string(unit) : std::string(width, '?');
  }
  return clipped;
}

std::string Repaint(std::string_view text, size_t columns, size_t rows, bool unicode) {
  std::vector<std::string_view> lines = Lines(text);
  std::string more;
  if (lines.size() > rows && rows > 1) {
    more = fmt::format("... {} more lines; see `weightctl status`", lines.size() - rows + 1);
    lines[rows - 1] = more;
  }
  lines.resize(rows);
  std::string paint;
  for (size_t row = 0; row < rows; ++row) {
    // Erasing after the text would take the last cell of a full line with it.
    paint += fmt::format("\x1b[{}H\x1b[K{}", row + 1, Clip(lines[row], columns, unicode));
  }
  return paint;
}

}  // namespace weightd::cli
