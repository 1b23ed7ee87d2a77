#include "common/formats/detect.h"

#include <algorithm>
#include <array>

#include "common/formats/safetensors.h"

namespace weightd::formats {
namespace {

constexpr uint64_t kHeadBytes = 1024;

constexpr std::array kFormats = {
    Format{"safetensors", ".safetensors", LooksLikeSafetensors, ParseSafetensors},
};

Result<Contents> ParseRaw(const Reader& file) {
  return Contents{
      {{.name = "data", .dtype = "U8", .shape = {file.size()}, .range = {0, file.size()}}}};
}

}  // namespace

const Format& RawFormat() {
  static constexpr Format kRaw{"raw", "", nullptr, ParseRaw};
  return kRaw;
}

Result<const Format*> DetectFormat(const Reader& file) {
  const std::string head = TRY(file.Read({0, std::min(file.size(), kHeadBytes)}, "the start"));
  for (const Format& format : kFormats) {
    if (format.recognises(head)) return &format;
  }
  if (head.empty()) return Fail(Code::kBadFile, "the file is empty; download it again");
  return Fail(Code::kBadFile, "this is not a safetensors file");
}

}  // namespace weightd::formats
