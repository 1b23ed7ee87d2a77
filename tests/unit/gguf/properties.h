// What must hold for both formats.
#pragma once

#include <rapidcheck.h>

#include <string>
#include <string_view>

#include "common/base/dtype.h"
#include "common/base/text.h"
#include "common/formats/detect.h"
#include "common/formats/limits.h"
#include "tests/unit/support/results.h"

namespace weightd::test {

inline Result<formats::Contents> Parse(std::string_view bytes) {
  const formats::Reader reader(bytes);
  return TRY(formats::DetectFormat(reader))->parse(reader);
}

inline auto Refused(std::string_view cause) { return FailsWith(Code::kBadFile, cause); }

inline size_t Below(size_t bound) {
  return *rc::gen::resize(100, rc::gen::inRange<size_t>(0, bound));
}

inline bool KeepsTheContract(const formats::Contents& contents, uint64_t file_bytes) {
  bool kept = true;
  for (const formats::Tensor& tensor : contents.tensors) {
    const Dtype* dtype = FindDtype(tensor.dtype);
    kept = kept && tensor.range.FitsIn(file_bytes) && IsUtf8(tensor.name) &&
           tensor.shape.size() <= formats::kMaxRank && CountElements(tensor.shape) &&
           (dtype == nullptr || PackedBytes(*dtype, tensor.shape) == tensor.range.bytes);
  }
  for (const auto& [key, value] : contents.metadata) kept = kept && IsUtf8(key) && IsUtf8(value);
  for (const Note& note : contents.notes) kept = kept && IsUtf8(note.message);
  return kept;
}

// From the length of the magic number on.
inline void CheckEveryTruncation(std::string_view file) {
  for (size_t size = 4; size < file.size(); ++size) {
    const auto contents = Parse(file.substr(0, size));
    RC_ASSERT(!contents.ok() && contents.error().message.starts_with("truncated"));
  }
}

inline void CheckDamageToEveryByte(std::string file) {
  const size_t salt = Below(255);
  for (size_t at = 0; at < file.size(); ++at) {
    const char intact = file[at];
    file[at] = static_cast<char>(intact ^ (1 + (salt + 37 * at) % 255));
    const auto contents = Parse(file);
    const bool kept =
        contents.ok() ? KeepsTheContract(*contents, file.size()) : IsUtf8(contents.error().message);
    RC_ASSERT(kept);
    file[at] = intact;
  }
}

}  // namespace weightd::test
