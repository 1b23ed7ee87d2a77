#include "common/base/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>

namespace weightd {
namespace {

struct Character {
  char32_t code = 0;
  size_t bytes = 0;  // Zero when the text does not start with valid UTF-8.
};

Character FirstCharacter(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text.front());
  if (lead < 0x80) return {lead, 1};
  const size_t bytes = std::countl_one(lead);
  if (bytes < 2 || bytes > 4 || bytes > text.size()) return {};
  char32_t code = lead & (0x7FU >> bytes);
  for (const char next : text.substr(1, bytes - 1)) {
    if ((next & 0xC0) != 0x80) return {};
    code = code << 6 | (next & 0x3F);
  }
  constexpr std::array<char32_t, 5> kSmallest = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  if (code < kSmallest.at(bytes) || code > 0x10FFFF || surrogate) return {};
  return {code, bytes};
}

bool SteersTerminal(char32_t code) {
  const bool control = code < 0x20 || (code >= 0x7F && code < 0xA0);
  const bool reorders = (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  return control || reorders;
}

std::string Escape(std::string_view text, bool for_terminal) {
  std::string escaped;
  escaped.reserve(text.size());
  while (!text.empty()) {
    const Character character = FirstCharacter(text);
    const std::string_view bytes = text.substr(0, std::max<size_t>(character.bytes, 1));
    if (character.bytes == 0 || (for_terminal && SteersTerminal(character.code))) {
      for (const char byte : bytes) escaped += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
    } else {
      escaped += bytes;
    }
    text.remove_prefix(bytes.size());
  }
  return escaped;
}

}  // namespace

bool IsUtf8(std::string_view text) {
  while (!text.empty()) {
    const size_t bytes = FirstCharacter(text).bytes;
    if (bytes == 0) return false;
    text.remove_prefix(bytes);
  }
  return true;
}

std::string_view WithoutByteOrderMark(std::string_view text) {
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

std::string ToUtf8(std::string_view text) {
  return IsUtf8(text) ? std::string(text) : Escape(text, false);
}

std::string Printable(std::string_view text) { return Escape(text, true); }

std::string Quoted(std::string_view text) {
  constexpr size_t kLongest = 200;
  return fmt::format("'{}{}'", Printable(text.substr(0, kLongest)),
                     text.size() > kLongest ? "..." : "");
}

std::string ListOf(std::span<const std::string> items, size_t limit) {
  std::string list;
  for (const std::string& item : items.first(std::min(limit, items.size()))) {
    if (!list.empty()) list += ", ";
    list += Quoted(item);
  }
  if (items.size() > limit) list += fmt::format(" and {} more", items.size() - limit);
  return list;
}

std::string CountOf(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string Lowercase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

std::string_view Trim(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  const size_t first = text.find_first_not_of(kBlanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kBlanks) - first + 1);
}

std::optional<uint64_t> ParseNumber(std::string_view text) {
  uint64_t number = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || rest != text.data() + text.size()) return std::nullopt;
  return number;
}

bool MatchesGlob(std::string_view pattern, std::string_view text) {
  // Only the latest star is ever retried, so no pattern takes exponential time.
  size_t star = std::string_view::npos;
  size_t star_end = 0;
  size_t p = 0;
  for (size_t t = 0; t < text.size();) {
    if (p < pattern.size() && pattern[p] == '*') {
      star = p++;
      star_end = t;
    } else if (p < pattern.size() && (pattern[p] == '?' || pattern[p] == text[t])) {
      ++p;
      ++t;
    } else if (star != std::string_view::npos) {
      p = star + 1;
      t = ++star_end;
    } else {
      return false;
    }
  }
  return pattern.find_first_not_of('*', p) == std::string_view::npos;
}

bool MatchesAnyGlob(std::span<const char* const> globs, std::string_view text) {
  return std::ranges::any_of(globs, [&](const char* glob) { return MatchesGlob(glob, text); });
}

}  // namespace weightd
