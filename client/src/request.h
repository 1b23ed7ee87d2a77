// The caller's arguments to weightd_attach, checked and made independent of its header's version.
#pragma once

#include <weightd/weightd.h>

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"
#include "common/os/mapping.h"

namespace weightd::client {

struct Request {
  std::string frame;  // What to send.
  std::vector<std::filesystem::path> runtime_folders;
  os::Access access = os::Access::kRead;
  bool lazy = false;
  std::optional<uint32_t> node;
  std::optional<std::chrono::milliseconds> timeout;
  std::optional<std::chrono::seconds> longest_silence;  // At least one of these two is set.
  weightd_progress_fn progress = nullptr;
  void* progress_user = nullptr;
  std::vector<std::string> required;
  bool may_build = false;    // It has a key.
  bool keeps_files = false;  // Open, for a caller that maps them again.
};

Result<Request> MakeRequest(std::string_view model, const weightd_attach_options* given,
                            std::optional<std::string_view> key = std::nullopt);

}  // namespace weightd::client
