#include "daemon/service/config/document.h"

#include <toml++/toml.h>

#include "common/base/text.h"
#include "common/os/file.h"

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

std::string Explain(const toml::parse_error& error) {
  std::string_view cause = error.description();
  // It starts "Error while parsing key-value pair: ".
  if (const size_t colon = cause.find(": "); colon != std::string_view::npos) {
    cause.remove_prefix(colon + 2);
  }
  const bool repeated = cause.find("cannot redefine") != std::string_view::npos;
  return fmt::format(
      "{}; {}", cause,
      repeated
          ? "give each key once, and start each model with a line [[models]]"
          : R"(write key = "value" with plain quotes, a path with \ in 'single quotes', and a comment after #)");
}

}  // namespace

std::optional<Value> ReadDocument(const std::filesystem::path& file, Findings& findings) {
  const Result<std::string> text = os::ReadSmallFile(file, 4 * kMiB);
  if (!text.ok()) {
    findings.Fault({file.string()}, text.error().message);
    return std::nullopt;
  }
  // The parser reads ahead, so it would blame some other line.
  if (!IsUtf8(*text) || text->find('\0') != std::string::npos) {
    findings.Fault({file.string()}, "this is not UTF-8 text; save the file as UTF-8");
    return std::nullopt;
  }
  try {
    return FromToml(toml::parse(*text), "", file.string());
  } catch (const toml::parse_error& error) {
    findings.Fault({file.string(), error.source().begin.line}, Explain(error));
    return std::nullopt;
  }
}

}  // namespace weightd::service::config
