#include "common/sources/json.h"

#include <algorithm>
#include <boost/json/parser.hpp>

#include "common/base/text.h"
#include "common/formats/limits.h"
#include "common/formats/reader.h"
#include "common/os/file.h"

namespace weightd::sources {

namespace json = boost::json;

Result<json::value> ReadJson(const std::filesystem::path& path) {
  const std::string bytes = TRY(os::ReadSmallFile(path, formats::kMaxHeaderBytes));
  const std::string_view text = WithoutByteOrderMark(bytes);
  TRY(formats::RequireRoomToParse(text.size()));
  json::parse_options options;
  options.max_depth = formats::kMaxNesting;
  json::parser parser({}, options);
  json::error_code error;
  const std::string_view parsed = text.substr(0, parser.write(text, error));
  if (error && !IsUtf8(text)) return Fail(Code::kBadFile, "this is not UTF-8; save it as that");
  if (error) {
    return formats::Damaged("not valid JSON at line {} ({})", 1 + std::ranges::count(parsed, '\n'),
                            error.message());
  }
  return parser.release();
}

Result<json::object> ReadJsonObject(const std::filesystem::path& path) {
  json::value root = TRY(ReadJson(path));
  if (!root.is_object()) return formats::Damaged("not a JSON object");
  return std::move(root.get_object());
}

std::string_view TextOf(const json::value& object, std::string_view key) {
  const json::value* field = object.is_object() ? object.get_object().if_contains(key) : nullptr;
  return field != nullptr && field->is_string() ? std::string_view(field->get_string()) : "";
}

}  // namespace weightd::sources
