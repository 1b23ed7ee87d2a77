#include "client/cli/views/strip.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <string_view>

#include "common/base/size.h"
#include "common/os/terminal.h"

namespace weightd::cli {
namespace {

struct Ink {
  std::string_view ascii;
  std::string_view unicode;
  int color;  // An SGR parameter.
};

constexpr Ink kLocked{"#", "█", 32};
constexpr Ink kResident{"+", "▒", 33};
constexpr Ink kCold{".", "·", 2};
constexpr Ink kFilled{"=", "━", 36};

std::string Draw(const Ink& ink, size_t cells, Style style) {
  std::string run;
  for (size_t i = 0; i < cells; ++i) run += style.unicode ? ink.unicode : ink.ascii;
  return style.color && cells != 0 ? fmt::format("\x1b[{}m{}\x1b[0m", ink.color, run) : run;
}

// With fewer slices than cells, a slice spreads over several.
const Ink* InkOf(const v1::Model& model, size_t cell, size_t width) {
  const size_t count = model.slices_size();
  if (count == 0) return &kCold;
  const size_t first = cell * count / width;
  const size_t last = std::max(first + 1, (cell + 1) * count / width);
  uint64_t locked = 0;
  uint64_t resident = 0;
  uint64_t cold = 0;
  for (size_t i = first; i < last; ++i) {
    const v1::Slice& slice = model.slices(static_cast<int>(i));
    locked += slice.locked_percent();
    resident += SubtractOrZero(slice.resident_percent(), slice.locked_percent());
    cold += SubtractOrZero(100, std::max(slice.resident_percent(), slice.locked_percent()));
  }
  if (cold > locked + resident) return &kCold;
  return locked > resident ? &kLocked : &kResident;
}

}  // namespace

Style Style::OfOutput() {
  const std::optional<os::Terminal> terminal = os::OutputTerminal();
  return {.unicode = os::LocaleIsUtf8(), .color = terminal && terminal->color};
}

std::string ResidencyStrip(const v1::Model& model, size_t width, Style style) {
  std::string strip;
  for (size_t start = 0, end = 0; start < width; start = end) {
    const Ink* ink = InkOf(model, start, width);
    while (end < width && InkOf(model, end, width) == ink) ++end;
    strip += Draw(*ink, end - start, style);
  }
  return strip;
}

std::string StripLegend(Style style) {
  return fmt::format("{} locked  {} resident  {} cold", Draw(kLocked, 1, style),
                     Draw(kResident, 1, style), Draw(kCold, 1, style));
}

std::string Gauge(uint64_t part, uint64_t whole, size_t width, Style style) {
  const double share = static_cast<double>(std::min(part, whole)) /
                       static_cast<double>(std::max<uint64_t>(whole, 1));
  const auto filled = static_cast<size_t>(std::ceil(share * static_cast<double>(width)));
  return Draw(kFilled, filled, style) + Draw(kCold, width - filled, style);
}

}  // namespace weightd::cli
