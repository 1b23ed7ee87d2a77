// What a user points at, in a form that means the same to a daemon with another working folder.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace weightd {

inline constexpr std::string_view kHubScheme = "hf:";
inline constexpr std::string_view kOllamaScheme = "ollama:";

// The fields are those of weightd.v1.Source.
struct Source {
  std::string location;
  std::string cache_dir;
  std::string variant;
  bool raw = false;
  std::vector<std::string> exclude;

  bool operator==(const Source&) const = default;
};

// No model's name is one of these, so the two can share an argument.
inline bool LooksLikeSource(std::string_view text) {
  const size_t dots = std::min(text.find_first_not_of('.'), text.size());
  const std::string_view rest = text.substr(dots);
  const bool from_here =
      dots <= 2 && (rest.starts_with('/') || rest.starts_with('\\') || (rest.empty() && dots > 0));
  const bool from_drive = text.size() > 2 && text[1] == ':' && (text[2] == '/' || text[2] == '\\');
  return from_here || from_drive || text.starts_with('~') || text.starts_with(kHubScheme) ||
         text.starts_with(kOllamaScheme);
}

}  // namespace weightd
