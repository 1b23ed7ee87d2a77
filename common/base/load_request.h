// What to load, and how. The fields and numbers are those of weightd.v1.LoadRequest.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/base/source.h"

namespace weightd {

enum class Backing : uint8_t { kAuto, kMap, kCopy };

struct LoadRequest {
  Source source;
  std::string name;
  Backing backing = Backing::kAuto;
  bool verify = false;
  int32_t priority = 0;
  std::vector<std::string> hot;
  bool pin = false;
  std::optional<uint64_t> idle_timeout_seconds;
  std::string numa;
  std::string dtype;
  bool pad_rows = false;
  bool repack = false;
  bool narrow_all = false;
  bool no_follow = false;

  bool operator==(const LoadRequest&) const = default;
};

}  // namespace weightd
