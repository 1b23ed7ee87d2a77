// Where the daemon keeps things, and where clients look for it.
#pragma once

#include <filesystem>
#include <span>
#include <string_view>
#include <vector>

#include "common/base/result.h"

namespace weightd::os {

inline constexpr std::string_view kAttachSocket = "attach.sock";
inline constexpr std::string_view kStatusSocket = "status.sock";
inline constexpr std::string_view kAdminSocket = "admin.sock";

std::filesystem::path HomeFolder();
std::filesystem::path DefaultRuntimeFolder();
std::filesystem::path DefaultStateFolder();
std::filesystem::path DefaultStoreFolder();

// The runtime folders for a client to try, in order.
std::vector<std::filesystem::path> RuntimeFoldersToSearch();

}  // namespace weightd::os
