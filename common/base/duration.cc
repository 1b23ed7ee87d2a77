#include "common/base/duration.h"

#include <algorithm>
#include <array>

#include "common/base/text.h"

namespace weightd {

Result<std::chrono::seconds> ParseDuration(std::string_view text) {
  using Unit = std::pair<std::string_view, uint64_t>;
  constexpr auto kUnits = std::to_array<Unit>(
      {{"", 1}, {"s", 1}, {"sec", 1}, {"m", 60}, {"min", 60}, {"h", 3600}, {"d", 86400}});
  constexpr uint64_t kLongest = uint64_t{3650} * 86400;

  const std::string lower = Lowercase(Trim(text));
  if (lower == "never") return std::chrono::seconds(0);
  const std::string_view whole = lower;
  const size_t digits = std::min(whole.find_first_not_of("0123456789"), whole.size());
  const std::optional<uint64_t> count = ParseNumber(whole.substr(0, digits));
  const auto* unit = std::ranges::find(kUnits, Trim(whole.substr(digits)), &Unit::first);
  if (!count || unit == kUnits.end() || *count > kLongest / unit->second) {
    return Fail(Code::kInvalid,
                "{} is not a duration of up to ten years; write one like 90s, 15m "
                "or 2h",
                Quoted(text));
  }
  return std::chrono::seconds(*count * unit->second);
}

}  // namespace weightd
