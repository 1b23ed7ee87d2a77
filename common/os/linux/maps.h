#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "common/base/size.h"

namespace weightd::os {

// The device and the inode, as /proc/PID/maps gives them.
using MapsKey = std::pair<uint64_t, uint64_t>;

// A line of maps, which also heads each entry of smaps.
struct MapsLine {
  uint64_t start = 0;
  Range in_file;
  MapsKey key;
  std::string_view path;
  bool is_shared = false;
};

// "7f00-7f80 r--p 00001000 fe:01 1234   /path"
std::optional<MapsLine> ParseMapsLine(std::string_view line);

}  // namespace weightd::os
