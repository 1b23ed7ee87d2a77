#include "common/formats/json.h"

#include <algorithm>
#include <boost/json/parser.hpp>
#include <boost/locale/encoding_utf.hpp>

#include "common/base/text.h"
#include "common/formats/limits.h"
#include "common/formats/reader.h"
#include "common/os/file.h"

namespace weightd::formats {
namespace {

namespace json = boost::json;

std::string Decode(std::string bytes) {
  if (bytes.starts_with("\xEF\xBB\xBF")) return bytes.substr(3);
  const bool big_endian = bytes.starts_with("\xFE\xFF");
  if (!big_endian && !bytes.starts_with("\xFF\xFE")) return bytes;
  std::u16string units;
  for (size_t at = 2; at + 1 < bytes.size(); at += 2) {
    const auto unit = Load<uint16_t>(bytes, at);
    units.push_back(big_endian ? __builtin_bswap16(unit) : unit);
  }
  return boost::locale::conv::utf_to_utf<char>(units);
}

}  // namespace

Result<json::object> ReadJsonObject(const std::filesystem::path& path) {
  const std::string text = Decode(TRY(os::ReadSmallFile(path, kMaxHeaderBytes)));
  TRY(RequireRoomToParse(text.size()));
  json::parse_options options;
  options.max_depth = kMaxNesting;
  json::parser parser({}, options);
  json::error_code error;
  const std::string_view parsed = std::string_view(text).substr(0, parser.write(text, error));
  if (error) {
    return Damaged("not valid JSON at line {} ({})", 1 + std::ranges::count(parsed, '\n'),
                   error.message());
  }
  json::value root = parser.release();
  if (!root.is_object()) return Damaged("not a JSON object");
  return std::move(root.get_object());
}

}  // namespace weightd::formats
