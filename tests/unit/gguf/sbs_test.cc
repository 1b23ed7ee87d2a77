#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <limits>

#include "tests/unit/gguf/properties.h"
#include "tests/unit/gguf/writers.h"
#include "tests/unit/support/files.h"

namespace weightd::test {
namespace {

using formats::Contents;
using testing::HasSubstr;

struct SbsType {
  uint32_t id;
  std::string name;
  uint32_t element_bytes;
  uint32_t bytes;  // Of 3 by 91 values, which leaves every last group short.
};

// clang-format off
const std::vector<SbsType> kSbsTypes = {
    {1, "F32", 4, 1092}, {2, "BF16", 2, 546}, {3, "SFP", 1, 273}, {4, "NUQ", 1, 169},
    {4, "NUQ", 1, 201}, {5, "F64", 8, 2184}, {6, "U32", 4, 1092}, {7, "U64", 8, 2184},
    {8, "SBS_I8", 1, 285}, {9, "U16", 2, 546}, {10, "U8", 1, 273}, {11, "I8", 1, 273},
    {12, "SBS_Q4_0", 1, 162}, {13, "SBS_MXFP4", 1, 153}};
// clang-format on

std::string Fields(const SbsType& type, float scale = 1) {
  return Bytes(type.id, type.element_bytes, type.bytes / type.element_bytes, 3, 91, scale, 91);
}

Result<Contents> ReadSbsBytes(const SbsFile& file) { return Parse(file.Encode()); }

Result<Contents> ReadOne(const std::string& fields, size_t bytes = 4) {
  return ReadSbsBytes({{{"t", Pattern(bytes)}, {"toc", TocRecord("t", fields)}}});
}

const std::string kOneF32 = Bytes(1, 4, 1, 1, 1);
const std::string kOneBf16 = Bytes(2, 2, 1, 1, 1);

std::vector<std::string> Summary(const Contents& contents) {
  std::vector<std::string> lines;
  for (const auto& tensor : contents.tensors) {
    lines.push_back(
        fmt::format("{} {} {}", tensor.name, tensor.dtype, testing::PrintToString(tensor.shape)));
  }
  return lines;
}

TEST(Sbs, KnowsTheSizeOfEveryType) {
  for (SbsType type : kSbsTypes) {
    EXPECT_EQ(Must(ReadOne(Fields(type), type.bytes)).tensors.at(0).dtype, type.name);
    EXPECT_THAT(ReadOne(Fields(type), type.bytes + 1), Refused("its blob has"));
    type.bytes += type.element_bytes;
    EXPECT_THAT(ReadOne(Fields(type), type.bytes), Refused("not 3 by 91 values"));
  }
}

TEST(Sbs, UnknownAndReusedIdsAreOpaque) {
  for (const int id : {0, 6, 14}) {
    const Contents contents = Must(ReadOne(Bytes(id, 8, 1, 1, 1), 8));
    EXPECT_EQ(contents.tensors.at(0).dtype, "OPAQUE");
    EXPECT_THAT(contents.notes.at(0).message, HasSubstr(fmt::format("type {}", id)));
  }
}

TEST(Sbs, ARecordMayLackItsScaleOrHaveNewFields) {
  EXPECT_EQ(Must(ReadOne(kOneF32)).tensors.at(0).scale, 1.0F);
  EXPECT_EQ(Must(ReadOne(kOneF32 + Bytes(2.5F, 1, 7, 7))).tensors.at(0).scale, 2.5F);
}

TEST(Sbs, ADamagedTocIsRefused) {
  const std::string record = TocRecord("t", kOneF32);
  const auto with_toc = [](const std::string& toc) {
    return ReadSbsBytes({{{"t", "abcd"}, {"toc", toc}}});
  };
  EXPECT_THAT(with_toc(record + record), Refused("'t' twice"));
  EXPECT_THAT(with_toc(TocRecord("u", kOneF32)), Refused("'u', which has no blob"));
  EXPECT_THAT(with_toc(record.substr(0, record.size() - 4)), Refused("past the end of the toc"));
  EXPECT_THAT(with_toc(Bytes(0)), Refused("lacks fields"));
  EXPECT_THAT(with_toc(Patched(record, 4, Bytes(UINT32_MAX))), Refused("lacks fields"));
  EXPECT_THAT(ReadOne(kOneF32 + Bytes(std::numeric_limits<float>::quiet_NaN())),
              Refused("not finite"));
  EXPECT_THAT(ReadOne(Bytes(1, 4, 1, UINT32_MAX, UINT32_MAX)), Refused("overflows"));
}

TEST(Sbs, ADamagedDirectoryIsRefused) {
  const std::string file = SbsFile{{{"Fa", "abcd"}}}.Encode();
  EXPECT_THAT(Parse(Patched(file, 4, Bytes(16385))), Refused("limit of 16384"));
  EXPECT_THAT(Parse(Patched(file, 4, Bytes(100))), Refused("file's size"));
  EXPECT_THAT(Parse(Patched(file, 32, Bytes<uint64_t>(8))), Refused("overlaps"));
  EXPECT_THAT(Parse(Patched(file, 40, Bytes(UINT64_MAX))), Refused("beyond the data"));
  EXPECT_THAT(ReadSbsBytes({{{"", "abcd"}}}), Refused("no key"));
  EXPECT_THAT(ReadSbsBytes({{{"Fa", "abcd"}, {"Fa", "abcd"}}}), Refused("two blobs"));
  EXPECT_THAT(ReadSbsBytes({{{"Fa", "abc"}}}), Refused("whole number"));
  EXPECT_EQ(Must(Parse(file + "x")).notes.at(0).topic, "trailing-bytes");
}

TEST(Sbs, WithoutATocKeysGiveTypesAndTensorsAreVectors) {
  const Contents contents = Must(ReadSbsBytes({{{"Bexactly_16_char", "abcd"},
                                                {"$s", "abc"},
                                                {"2n", Pattern(17)},
                                                {"?new", "ab"},
                                                {"Fscales", Pattern(8)},
                                                {"tokenizer", "x"}}}));
  EXPECT_THAT(Summary(contents),
              testing::ElementsAre("exactly_16_char BF16 { 2 }", "s SFP { 3 }", "n NUQ { 17 }",
                                   "new OPAQUE { 2 }", "scales F32 { 2 }"));
  EXPECT_EQ(contents.notes.back().topic, "no-shapes");
}

TEST(Sbs, TocNamesLosePrefixesOnlyIfAllHaveThem) {
  const auto names = [](const std::string& second, int version) {
    const std::string toc = TocRecord("Fa", kOneF32) + TocRecord(second, kOneBf16);
    return Summary(Must(ReadSbsBytes({{{"Fa", "abcd"}, {second, "ab"}, {"toc", toc}}, version})));
  };
  EXPECT_THAT(names("Bb", 1), testing::ElementsAre("a F32 { 1, 1 }", "b BF16 { 1, 1 }"));
  EXPECT_THAT(names("b", 1), testing::ElementsAre("Fa F32 { 1, 1 }", "b BF16 { 1, 1 }"));
  EXPECT_THAT(names("Bb", 2), testing::ElementsAre("Fa F32 { 1, 1 }", "Bb BF16 { 1, 1 }"));
}

struct Model {
  SbsFile file;  // The tensors' blobs come first.
  std::vector<std::pair<std::string, float>> dtypes_and_scales;
};

Model AnyModel() {
  Model model{{.version = static_cast<int>(1 + Below(2))}};
  std::string toc;
  for (size_t left = 1 + Below(2); left > 0; --left) {
    const SbsType& type = kSbsTypes.at(Below(kSbsTypes.size()));
    const std::string name = std::string(1 + Below(15), 't') + std::to_string(left);
    const float scale = static_cast<float>(1 + Below(100)) / 8;
    toc += TocRecord(name, Fields(type, scale));
    model.file.blobs.push_back({name, Pattern(left + type.bytes).substr(left)});
    model.dtypes_and_scales.emplace_back(type.name, scale);
  }
  model.file.blobs.push_back({"toc", toc});
  model.file.blobs.insert(model.file.blobs.end() - static_cast<int>(Below(2)),
                          {"tokenizer", "words"});
  return model;
}

RC_GTEST_PROP(Sbs, WhatIsWrittenReadsBack, ()) {
  const Model written = AnyModel();
  const std::string file = written.file.Encode();
  const Contents read = Must(Parse(file));
  RC_ASSERT(read.notes.empty() && read.tensors.size() == written.dtypes_and_scales.size());
  for (size_t i = 0; i < read.tensors.size(); ++i) {
    const formats::Tensor& tensor = read.tensors[i];
    RC_ASSERT(tensor.name == written.file.blobs[i].key);
    RC_ASSERT(std::pair(tensor.dtype, tensor.scale.value()) == written.dtypes_and_scales[i]);
    RC_ASSERT(tensor.shape == std::vector<uint64_t>({3, 91}));
    RC_ASSERT(file.substr(tensor.range.offset, tensor.range.bytes) == written.file.blobs[i].bytes);
  }
  RC_ASSERT(file.substr(std::stoul(read.metadata.at("blob.tokenizer.offset")),
                        std::stoul(read.metadata.at("blob.tokenizer.bytes"))) == "words");
}

RC_GTEST_PROP(Sbs, EveryTruncationIsAnError, ()) { CheckEveryTruncation(AnyModel().file.Encode()); }

RC_GTEST_PROP(Sbs, ADamagedByteNeverBreaksTheContract, ()) {
  CheckDamageToEveryByte(AnyModel().file.Encode());
}

}  // namespace
}  // namespace weightd::test
