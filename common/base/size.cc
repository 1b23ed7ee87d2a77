#include "common/base/size.h"

#include <array>
#include <charconv>
#include <cmath>

#include "common/base/text.h"

namespace weightd {
namespace {

std::optional<double> BytesPerUnit(std::string_view unit, uint64_t whole) {
  if (unit.empty() || unit == "b") return 1;
  if (unit == "%") return static_cast<double>(whole) / 100;
  const size_t power = std::string_view("kmgtp").find(unit.front());
  if (power == std::string_view::npos) return std::nullopt;
  const std::string_view suffix = unit.substr(1);
  if (suffix.empty() || suffix == "i" || suffix == "ib") return std::pow(1024, power + 1);
  if (suffix == "b") return std::pow(1000, power + 1);
  return std::nullopt;
}

}  // namespace

Result<uint64_t> ParseSize(std::string_view text, uint64_t whole) {
  const std::string lower = Lowercase(Trim(text));
  const char* end = lower.data() + lower.size();
  double number = 0;
  const auto [rest, error] = std::from_chars(lower.data(), end, number, std::chars_format::fixed);
  const std::optional<double> unit = BytesPerUnit(Trim({rest, end}), whole);
  const bool in_range = unit && number >= 0 && number * *unit < 0x1p63;  // NaN is not.
  if (error != std::errc() || !in_range) {
    return Fail(Code::kInvalid, "{} is not a size; write one like 512MiB, 8GiB or 50%",
                Quoted(text));
  }
  return static_cast<uint64_t>(number * *unit);
}

std::string FormatSize(uint64_t bytes) {
  if (bytes < kKiB) return fmt::format("{} B", bytes);
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  int decimals = 0;
  if (value < 99.95) decimals = value < 9.995 ? 2 : 1;
  return fmt::format("{:.{}f} {}", value, decimals, kUnits.at(unit));
}

}  // namespace weightd
