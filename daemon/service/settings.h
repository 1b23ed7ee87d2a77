#pragma once

#include <filesystem>
#include <string>
#include <variant>

#include "daemon/catalog/inventory.h"

namespace weightd::service {

// The folders are absolute.
struct Settings {
  std::filesystem::path runtime_dir;
  std::filesystem::path state_dir;
  std::filesystem::path store_dir;
  catalog::Limits limits;
  bool keep_store = false;
  std::string log_level = "info";
};

// The settings, or the status to exit with once help, the version or an error has been printed.
std::variant<Settings, int> ParseCommandLine(int argc, char** argv);

}  // namespace weightd::service
