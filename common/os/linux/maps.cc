#include "common/os/linux/maps.h"

#include <sys/sysmacros.h>

#include <charconv>

#include "common/base/text.h"
#include "common/os/linux/posix.h"

namespace weightd::os {
namespace {

std::optional<uint64_t> ParseHexField(std::string_view text) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, 16);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

}  // namespace

std::optional<MapsLine> ParseMapsLine(std::string_view line) {
  const std::optional<uint64_t> start = ParseHexField(TakeUntil(line, '-'));
  if (!start) return std::nullopt;
  const std::optional<uint64_t> end = ParseHexField(TakeUntil(line, ' '));
  const bool is_shared = TakeUntil(line, ' ').ends_with('s');
  const std::optional<uint64_t> offset = ParseHexField(TakeUntil(line, ' '));
  const std::optional<uint64_t> high = ParseHexField(TakeUntil(line, ':'));
  const std::optional<uint64_t> low = ParseHexField(TakeUntil(line, ' '));
  const std::optional<uint64_t> inode = ParseNumber(TakeUntil(line, ' '));
  if (!end || !offset || !high || !low || !inode) return std::nullopt;
  const uint64_t device = makedev(static_cast<uint32_t>(*high), static_cast<uint32_t>(*low));
  return MapsLine{*start, {*offset, *end - *start}, {device, *inode}, Trim(line), is_shared};
}

}  // namespace weightd::os
