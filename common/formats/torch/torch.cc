#include "common/formats/torch/torch.h"

#include <algorithm>

#include "common/formats/safetensors.h"
#include "common/formats/torch/containers.h"
#include "common/formats/torch/zip.h"

namespace weightd::formats {
namespace {

constexpr uint64_t kMagicBytes = 32;

// A protocol from 2 to 5, then a frame, a container or a class.
bool LooksLikePickle(std::string_view head) {
  constexpr std::string_view kOpeners = "\x95}](c";
  return head.size() > 2 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5 &&
         kOpeners.find(head[2]) != std::string_view::npos;
}

}  // namespace

bool LooksLikeTorch(std::string_view head) {
  if (torch::HasLegacyMagic(head)) return true;
  // Either start is also a length that a safetensors header may have.
  return (head.starts_with(torch::kZipMagic) || LooksLikePickle(head)) &&
         !LooksLikeSafetensors(head);
}

Result<Contents> ParseTorch(const Reader& file) {
  const std::string head = TRY(file.Read({0, std::min(file.size(), kMagicBytes)}, "the start"));
  if (head.starts_with(torch::kZipMagic)) return torch::ParseArchive(file);
  if (torch::HasLegacyMagic(head)) return torch::ParseLegacy(file);
  return Fail(Code::kBadFile,
              "this is a plain Python pickle, not a PyTorch checkpoint; save the weights with "
              "torch.save or safetensors, or serve it whole with --raw");
}

}  // namespace weightd::formats
