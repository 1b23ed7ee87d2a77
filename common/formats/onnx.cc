#include "common/formats/onnx.h"

#include <algorithm>
#include <array>
#include <optional>

#include "common/formats/limits.h"
#include "common/formats/mistakes.h"

namespace weightd::formats {
namespace {

// The messages of onnx.proto that lie on a way to a tensor's external_data.
enum class Message : uint8_t {
  kModel,
  kFunction,
  kGraph,
  kNode,
  kAttribute,
  kSparse,
  kTensor,
  kPair
};

struct Nesting {
  Message outer;
  uint64_t field;
  Message inner;
};

using enum Message;
// clang-format off
constexpr auto kNestings = std::to_array<Nesting>({
    {kModel, 7, kGraph}, {kModel, 25, kFunction}, {kFunction, 7, kNode},
    {kGraph, 1, kNode}, {kGraph, 5, kTensor}, {kGraph, 15, kSparse}, {kNode, 5, kAttribute},
    {kAttribute, 5, kTensor}, {kAttribute, 10, kTensor}, {kAttribute, 6, kGraph},
    {kAttribute, 11, kGraph}, {kAttribute, 22, kSparse}, {kAttribute, 23, kSparse},
    {kSparse, 1, kTensor}, {kSparse, 2, kTensor}, {kTensor, 13, kPair},
});
// clang-format on

// Protobuf's own parsers want the whole message in memory, and this one may hold 2 GiB of weights.
class GraphWalk {
 public:
  explicit GraphWalk(const Reader& file) : file_(file) {}

  Status Walk(Message message, uint64_t end, uint64_t depth = 0) {
    std::array<std::string, 2> pair;
    while (position_ < end && found_.complete) {
      TRY(RequireAtMost(++fields_, kMaxGraphFields, "the number of fields in the graph"));
      const uint64_t tag = TRY(TakeNumber());
      const uint64_t field = tag >> 3;
      const std::optional<uint64_t> bytes = TRY(TakeLength(tag & 7));
      const auto* nesting = std::ranges::find_if(
          kNestings, [&](const Nesting& n) { return n.outer == message && n.field == field; });
      const bool nests = nesting != kNestings.end() && (tag & 7) == 2;
      if (nests && message == kModel) TRY(file_.Require({position_, *bytes}, "the graph"));
      if (!bytes || field == 0 || !Range{position_, *bytes}.FitsIn(end)) {
        found_.complete = false;
        break;
      }
      const Range body{position_, *bytes};
      if (nests) {
        TRY(RequireAtMost(depth, 4 * kMaxNesting, "the nesting of the graph"));
        TRY(Walk(nesting->inner, body.end(), depth + 1));
      } else if (message == kPair && field <= pair.size() && body.bytes <= kMaxNameBytes) {
        pair.at(field - 1) = TRY(file_.Read(body, "a location"));
      }
      position_ = body.end();
    }
    if (pair[0] == "location") found_.locations.insert(pair[1]);
    return RequireAtMost(found_.locations.size(), kMaxFiles, "the number of external files");
  }

  ExternalData found() && { return std::move(found_); }

 private:
  // Nothing for a wire type that ONNX does not use.
  Result<std::optional<uint64_t>> TakeLength(uint64_t wire_type) {
    if (wire_type == 1 || wire_type == 5) return std::optional<uint64_t>(wire_type == 1 ? 8 : 4);
    if (wire_type != 0 && wire_type != 2) return std::optional<uint64_t>();
    const uint64_t number = TRY(TakeNumber());
    return std::optional(wire_type == 2 ? number : 0);
  }

  Result<uint64_t> TakeNumber() {
    uint64_t number = 0;
    for (int shift = 0; shift < 64 && position_ < file_.size(); shift += 7) {
      if (position_ >= buffer_at_ + buffer_.size()) {
        buffer_at_ = position_;
        buffer_ = TRY(file_.Read({position_, std::min(4 * kKiB, file_.size() - position_)}, "it"));
      }
      const auto byte = static_cast<uint8_t>(buffer_[position_++ - buffer_at_]);
      number |= uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return number;
    }
    found_.complete = false;
    return number;
  }

  const Reader& file_;
  uint64_t position_ = 0;
  uint64_t buffer_at_ = 0;
  std::string buffer_;
  uint64_t fields_ = 0;
  ExternalData found_;
};

}  // namespace

Result<ExternalData> FindExternalData(const Reader& file) {
  const std::string head = TRY(file.Read({0, std::min(file.size(), kKiB)}, "the start"));
  if (!head.starts_with('\x08')) return ExplainUnknownContent(head, file.size());  // ir_version
  GraphWalk walk(file);
  TRY(walk.Walk(kModel, file.size()));
  return std::move(walk).found();
}

}  // namespace weightd::formats
