// The name that a model gets when its user gives it none.
#pragma once

#include <filesystem>
#include <string>

namespace weightd::sources {

std::string NameOfFolder(const std::filesystem::path& folder);
std::string NameOfFile(const std::filesystem::path& file);

}  // namespace weightd::sources
