#include "client/cli/views/metadata_view.h"

#include <fmt/core.h>

#include <map>

#include "client/cli/terminal/table.h"
#include "common/base/size.h"

namespace weightd::cli {
namespace {

// A value may be a whole vocabulary.
std::string Shorten(const std::string& value) {
  constexpr size_t kLongest = 100;
  if (value.size() <= kLongest) return value;
  size_t end = kLongest;
  while (end > 0 && (value[end] & 0xC0) == 0x80) --end;  // Not inside a UTF-8 character.
  return fmt::format("{}... ({})", value.substr(0, end), FormatSize(value.size()));
}

}  // namespace

std::string FilesAndMetadata(const google::protobuf::RepeatedPtrField<v1::File>& files,
                             const google::protobuf::Map<std::string, std::string>& metadata) {
  Table sizes({{"FILE"}, {"SIZE", Table::kRight}});
  for (const v1::File& file : files) sizes.Add({file.name(), FormatSize(file.bytes())});
  if (metadata.empty()) return sizes.Render() + "\nThe files hold no metadata.\n";

  std::map<std::string, std::string> sorted;
  for (const auto& [key, value] : metadata) sorted[key] = Shorten(value);
  Table entries({{"KEY"}, {"VALUE"}});
  for (const auto& [key, value] : sorted) entries.Add({key, value});
  return sizes.Render() + "\n" + entries.Render();
}

std::string LeftOutTable(const google::protobuf::RepeatedPtrField<v1::LeftOut>& files,
                         uint64_t count) {
  if (files.empty()) return "";
  Table table({{"LEFT OUT OF A COPY"}, {"REASON"}});
  for (const v1::LeftOut& file : files) table.Add({file.name(), file.reason()});
  const uint64_t unlisted = SubtractOrZero(count, files.size());
  if (unlisted > 0) table.Add({fmt::format("and {} more", unlisted), "see `weightctl inspect`"});
  return table.Render();
}

}  // namespace weightd::cli
