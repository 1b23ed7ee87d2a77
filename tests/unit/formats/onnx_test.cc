#include "common/formats/onnx.h"

#include <gmock/gmock.h>

#include "tests/unit/support/results.h"

namespace weightd::test {
namespace {

using testing::ElementsAre;

std::string Varint(uint64_t number) {
  const auto low = static_cast<char>(number & 0x7F);
  return number < 0x80 ? std::string(1, low) : static_cast<char>(low | 0x80) + Varint(number >> 7);
}

std::string Field(uint64_t number, const std::string& body) {
  return Varint(number << 3 | 2) + Varint(body.size()) + body;
}

std::string External(const std::string& file) {
  return Field(8, "w") + Field(13, Field(1, "offset") + Field(2, "0")) +
         Field(13, Field(1, "location") + Field(2, file));
}

std::string OnnxModel(const std::string& graph) { return "\x08\x09" + Field(7, graph); }

Result<formats::ExternalData> FindIn(const std::string& bytes) {
  return formats::FindExternalData(formats::Reader(bytes));
}

TEST(Onnx, FindsExternalDataWhereverATensorMayBe) {
  const std::string inline_weights = Field(5, Field(9, std::string(100'000, '\xFF')));
  const std::string constant = Field(1, Field(5, Field(5, External("constant"))));
  const std::string branch = Field(1, Field(5, Field(6, Field(5, External("sub/branch")))));
  const formats::ExternalData found =
      Must(FindIn(OnnxModel(inline_weights + Field(5, External("data")) + constant + branch +
                            Field(5, External("data")))));
  EXPECT_THAT(found.locations, ElementsAre("constant", "data", "sub/branch"));
  EXPECT_TRUE(found.complete);
}

TEST(Onnx, SaysWhatIsWrongWithAGraph) {
  const std::string whole = OnnxModel(Field(5, External("data")));
  EXPECT_THAT(FindIn(whole.substr(0, whole.size() - 1)), FailsWith(Code::kBadFile, "truncated"));
  EXPECT_THAT(FindIn("<html>"), FailsWith(Code::kBadFile, "web page"));
  EXPECT_FALSE(Must(FindIn(whole + "\x07")).complete);

  std::string graph;
  for (int depth = 0; depth < 100; ++depth) graph = Field(1, Field(5, Field(6, graph)));
  EXPECT_THAT(FindIn(OnnxModel(graph)), FailsWith(Code::kBadFile, "nesting"));
}

}  // namespace
}  // namespace weightd::test
