// Shared by the Linux sources only.
#pragma once

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/result.h"
#include "common/os/fence.h"
#include "common/os/file.h"

namespace weightd::os {

// "cannot <action>: <cause>", with the code that fits the cause.
Error SystemError(std::string_view action, int number = errno);

template <typename Call>
auto RetryInterrupted(Call call) {
  auto result = call();
  while (result == -1 && errno == EINTR) result = call();
  return result;
}

Medium MediumOf(const Handle& handle);

// Address space for `bytes`, starting `phase` past a huge page boundary.
Result<std::byte*> ReserveAligned(uint64_t bytes, uint64_t phase = 0);

// A path by which the kernel reaches the very file that `handle` has.
std::filesystem::path PathThrough(const Handle& handle);

// An O_PATH handle on what `path` leads to, if that is within the fence.
struct Pinned {
  Handle handle;
  std::filesystem::path real;
};
Result<Pinned> PinWithin(const Fence::Scope& scope, const std::filesystem::path& path);

// A file of /proc or /sys, whose size is not known in advance.
Result<std::string> ReadKernelFile(const std::filesystem::path& path);

// Removes and returns the text before the first `separator`.
std::string_view TakeUntil(std::string_view& text, char separator);

// As /proc writes it, with \040 for a space.
std::string UnescapeMountPoint(std::string_view field);

// The number after `key` on the line that starts with it, in "key 12" or "key:  12 kB".
std::optional<uint64_t> FindField(std::string_view text, std::string_view key);

}  // namespace weightd::os
