// TOML's syntax. What the keys mean is for others.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "daemon/service/config/findings.h"

namespace weightd::service::config {

// What a key of the file holds, or what a flag was given.
struct Value {
  enum class Kind : uint8_t { kText, kInteger, kBoolean, kList, kTable, kOther };

  Kind kind = Kind::kTable;
  std::string key;  // Empty for the items of a list.
  Place place;
  std::string text;          // For all but lists and tables. Integers are in decimal.
  std::vector<Value> items;  // Of a list or a table.
};

// The file's top-level table, unless it is not TOML. Faults go to `findings`.
std::optional<Value> ReadDocument(const std::filesystem::path& file, Findings& findings);

}  // namespace weightd::service::config
