#include "common/formats/config.h"

#include <algorithm>
#include <array>
#include <boost/json/parse.hpp>

#include "common/base/text.h"
#include "common/formats/reader.h"

namespace weightd::formats {
namespace {

// Cuts JSON into strings (with their quotes), punctuation and bare words.
class Tokens {
 public:
  explicit Tokens(std::string_view text) : rest_(text) {}

  // Empty at the end, which is also where an unclosed string leads.
  std::string_view Next() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    size_t size = std::max<size_t>(rest_.find_first_of("{}[]:,\" \t\r\n"), 1);
    if (rest_.starts_with('"')) {
      size = 1;
      while (size < rest_.size() && rest_[size] != '"') size += rest_[size] == '\\' ? 2 : 1;
      if (++size > rest_.size()) rest_ = {};
    }
    const std::string_view token = rest_.substr(0, size);
    rest_.remove_prefix(token.size());
    return token;
  }

 private:
  std::string_view rest_;
};

}  // namespace

std::optional<std::string> Config::Entry::Text() const {
  if (!value.starts_with('"')) return std::nullopt;
  boost::json::error_code error;
  const boost::json::value parsed = boost::json::parse(value, error);
  return error ? std::nullopt : std::optional<std::string>(parsed.get_string());
}

Result<Config> ScanConfig(std::string_view text) {
  const Error malformed =
      Fail(Code::kBadFile, "it is not a whole JSON object in UTF-8; mend it, or download it again");
  TRY(RequireRoomToParse(text.size()));
  Tokens tokens(WithoutByteOrderMark(text));
  Config config{tokens.Next()};
  if (config.opening != "{") return malformed;

  std::array<std::string_view, 2> earlier = {"", config.opening};
  for (size_t depth = 1; depth > 0;) {
    const std::string_view token = tokens.Next();
    if (token.empty()) return malformed;
    if (earlier[1] == ":" && earlier[0].starts_with('"')) {
      config.entries.push_back({earlier[0].substr(1, earlier[0].size() - 2), token, depth});
    }
    earlier = {earlier[1], token};
    if (token == "{" || token == "[") ++depth;
    if (token == "}" || token == "]") --depth;
  }
  if (earlier[1] != "}" || !tokens.Next().empty()) return malformed;
  return config;
}

}  // namespace weightd::formats
