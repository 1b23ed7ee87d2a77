#include "common/formats/detect.h"

#include <algorithm>
#include <array>

#include "common/formats/gguf.h"
#include "common/formats/mistakes.h"
#include "common/formats/safetensors.h"
#include "common/formats/sbs.h"
#include "common/formats/torch/torch.h"

namespace weightd::formats {
namespace {

constexpr uint64_t kHeadBytes = 1024;

constexpr std::array kFormats = {
    Format{"gguf", ".gguf", true, LooksLikeGguf, ParseGguf},
    Format{"sbs", ".sbs", true, LooksLikeSbs, ParseSbs},
    Format{"pytorch", ".pt", false, LooksLikeTorch, ParseTorch},
    Format{"safetensors", ".safetensors", false, LooksLikeSafetensors, ParseSafetensors},
};

Result<Contents> ParseRaw(const Reader& file) {
  return Contents{
      {{.name = "data", .dtype = "U8", .shape = {file.size()}, .range = {0, file.size()}}}};
}

}  // namespace

const Format& RawFormat() {
  static constexpr Format kRaw{"raw", "", true, nullptr, ParseRaw};
  return kRaw;
}

Result<const Format*> DetectFormat(const Reader& file) {
  const std::string head = TRY(file.Read({0, std::min(file.size(), kHeadBytes)}, "the start"));
  for (const Format& format : kFormats) {
    if (format.recognises(head)) return &format;
  }
  return ExplainUnknownContent(head, file.size());
}

}  // namespace weightd::formats
