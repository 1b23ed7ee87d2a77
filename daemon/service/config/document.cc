#include "daemon/service/config/document.h"

#include <toml++/toml.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <sstream>

#include "common/base/text.h"
#include "common/os/file.h"
#include "daemon/service/config/slips.h"

namespace weightd::service::config {
namespace {

Value FromToml(const toml::node& node, std::string_view key, const std::string& file) {
  using enum Value::Kind;
  Value value{kOther, std::string(key), {file, node.source().begin.line}};
  if (const toml::table* table = node.as_table()) {
    value.kind = kTable;
    for (const auto& [name, item] : *table) value.items.push_back(FromToml(item, name.str(), file));
  } else if (const toml::array* list = node.as_array()) {
    value.kind = kList;
    for (const toml::node& item : *list) value.items.push_back(FromToml(item, "", file));
  } else if (const auto* text = node.as_string()) {
    value.kind = kText;
    value.text = text->get();
  } else if (const auto* integer = node.as_integer()) {
    value.kind = kInteger;
    value.text = std::to_string(integer->get());
  } else if (const auto* boolean = node.as_boolean()) {
    value.kind = kBoolean;
    value.text = boolean->get() ? "true" : "false";
  }
  return value;
}

std::vector<std::string> LinesOf(std::string text) {
  boost::replace_all(text, "\r\n", "\n");
  std::ranges::replace(text, '\r', '\n');
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

// The parser reads ahead, so it would blame an earlier line.
bool CheckEncoding(const std::vector<std::string>& lines, Place place, Findings& findings) {
  const auto bad = std::ranges::find_if(lines, [](const std::string& line) {
    return !IsUtf8(line) || line.find('\0') != std::string::npos;
  });
  if (bad == lines.end()) return true;
  place.line = static_cast<uint32_t>(bad - lines.begin() + 1);
  findings.Fault(place, "this is not UTF-8 text; save the file as UTF-8");
  return false;
}

std::string Explain(const toml::parse_error& error) {
  std::string_view cause = error.description();
  // It starts "Error while parsing key-value pair: ".
  if (const size_t colon = cause.find(": "); colon != std::string_view::npos) {
    cause.remove_prefix(colon + 2);
  }
  const bool repeated = cause.find("cannot redefine") != std::string_view::npos;
  return fmt::format("{}; {}", cause,
                     repeated ? "give each key once, and start each model with a line [[models]]"
                              : R"(write key = "value", and close every quote and bracket)");
}

}  // namespace

std::optional<Value> ReadDocument(const std::filesystem::path& file, Findings& findings) {
  const Result<std::string> text = os::ReadSmallFile(file, 4 * kMiB);
  if (!text.ok()) {
    findings.Fault({file.string()}, text.error().message);
    return std::nullopt;
  }
  std::vector<std::string> lines = LinesOf(*text);
  if (!CheckEncoding(lines, {file.string()}, findings)) return std::nullopt;

  // The parser stops at its first fault. To show the others, mend a slip and start again.
  constexpr int kMostSlips = 50;
  uint32_t mended_line = 0;
  for (int slips = 0; slips < kMostSlips; ++slips) {
    std::string document;
    for (const std::string& line : lines) document += line + '\n';
    try {
      return FromToml(toml::parse(document), "", file.string());
    } catch (const toml::parse_error& error) {
      const auto last = static_cast<uint32_t>(lines.size());
      const uint32_t line = std::clamp(error.source().begin.line, 1U, last);
      if (line == mended_line) break;
      const std::optional<Slip> slip = RecognizeSlip(lines[line - 1]);
      findings.Fault({file.string(), line}, slip ? slip->message : Explain(error));
      if (!slip) break;
      lines[line - 1] = slip->mended;
      mended_line = line;
    }
  }
  return std::nullopt;
}

}  // namespace weightd::service::config
