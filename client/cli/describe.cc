#include "client/cli/describe.h"

#include <fmt/core.h>

#include <algorithm>

#include "common/base/text.h"

namespace weightd::cli {

std::string Paragraphs(std::initializer_list<std::string> paragraphs) {
  std::string text;
  for (const std::string& paragraph : paragraphs) {
    if (!text.empty() && !paragraph.empty()) text += '\n';
    text += paragraph;
  }
  return text;
}

std::string Percent(uint64_t part, uint64_t whole) {
  return fmt::format("{}%", part >= whole ? 100 : 100 * part / whole);
}

std::string Duration(uint64_t seconds) {
  const uint64_t minutes = seconds / 60;
  const uint64_t hours = minutes / 60;
  if (minutes == 0) return fmt::format("{}s", seconds);
  if (hours == 0) return fmt::format("{}m{:02}s", minutes, seconds % 60);
  if (hours < 24) return fmt::format("{}h{:02}m", hours, minutes % 60);
  return fmt::format("{}d{:02}h", hours / 24, hours % 24);
}

std::string EnumWord(std::string_view value_name) {
  if (value_name.empty()) return "unknown";  // A value from a newer daemon.
  std::string word = Lowercase(value_name.substr(value_name.find('_') + 1));
  std::ranges::replace(word, '_', '-');
  return word;
}

std::string Describe(v1::Backing backing) { return EnumWord(v1::Backing_Name(backing)); }

std::string Describe(const v1::Source& source) {
  std::string text = source.location();
  if (!source.variant().empty()) text += fmt::format(" (variant {})", source.variant());
  if (source.raw()) text += " (raw)";
  return text;
}

std::string Describe(const v1::Note& note, std::string_view models) {
  std::string text = "note";
  if (!models.empty()) text += fmt::format(" on {}", Printable(models));
  text += fmt::format(": {}\n", Printable(note.message()));
  if (!note.remedy().empty()) text += fmt::format("  remedy: {}\n", Printable(note.remedy()));
  return text;
}

}  // namespace weightd::cli
