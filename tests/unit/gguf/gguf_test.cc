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

constexpr uint32_t kU16 = 2, kI32 = 5, kF32 = 6, kString = 8, kArray = 9;

struct Type {
  uint32_t id;
  std::string name;
  uint64_t block;
  uint64_t bytes;
};

// From ggml's own table, not from ours.
// clang-format off
const std::vector<Type> kTypes = {
    {0, "F32", 1, 4}, {1, "F16", 1, 2}, {2, "Q4_0", 32, 18}, {3, "Q4_1", 32, 20},
    {6, "Q5_0", 32, 22}, {7, "Q5_1", 32, 24}, {8, "Q8_0", 32, 34}, {9, "Q8_1", 32, 36},
    {10, "Q2_K", 256, 84}, {11, "Q3_K", 256, 110}, {12, "Q4_K", 256, 144}, {13, "Q5_K", 256, 176},
    {14, "Q6_K", 256, 210}, {15, "Q8_K", 256, 292}, {16, "IQ2_XXS", 256, 66},
    {17, "IQ2_XS", 256, 74}, {18, "IQ3_XXS", 256, 98}, {19, "IQ1_S", 256, 50},
    {20, "IQ4_NL", 32, 18}, {21, "IQ3_S", 256, 110}, {22, "IQ2_S", 256, 82},
    {23, "IQ4_XS", 256, 136}, {24, "I8", 1, 1}, {25, "I16", 1, 2}, {26, "I32", 1, 4},
    {27, "I64", 1, 8}, {28, "F64", 1, 8}, {29, "IQ1_M", 256, 56}, {30, "BF16", 1, 2},
    {34, "TQ1_0", 256, 54}, {35, "TQ2_0", 256, 66}, {39, "MXFP4", 32, 17}, {40, "NVFP4", 64, 36},
    {41, "Q1_0", 128, 18}, {42, "Q2_0", 64, 18}};
// clang-format on

const GgufFile::Tensor kPlain{"plain", 0, {2}, "12345678"};

Result<Contents> Read(const GgufFile& file) { return Parse(file.Encode()); }

Result<std::string> Text(uint32_t type, const std::string& value) {
  const Contents contents =
      TRY(Read({.metadata = {{"k", type, value}, {"z", kString, GgufString("end")}}}));
  EXPECT_EQ(contents.metadata.at("z"), "end");
  return contents.metadata.at("k");
}

std::string Repeated(const std::string& piece, size_t count) {
  std::string all;
  while (count-- > 0) all += piece;
  return all;
}

TEST(Gguf, KnowsEveryBlockType) {
  for (const Type& type : kTypes) {
    const auto tensor =
        Must(Read({{{"t", type.id, {3, type.block}, Pattern(3 * type.bytes)}}})).tensors.at(0);
    EXPECT_EQ(tensor.dtype, type.name);
    EXPECT_EQ(tensor.range.bytes, 3 * type.bytes) << type.name;
  }
}

TEST(Gguf, EachUnreadableVersionHasItsOwnMessage) {
  EXPECT_THAT(Read({.version = 1}), Refused("v1 is obsolete"));
  EXPECT_THAT(Read({.version = 0x03000000}), Refused("big-endian"));
  EXPECT_THAT(Read({.version = 4}), Refused("version 4"));
  EXPECT_THAT(Read({.version = 0}), Refused("damaged"));
}

TEST(Gguf, UnknownTypesRunToTheNextOffsetOrTheEnd) {
  for (const uint32_t id : {4U, 36U, 43U, 97U, UINT32_MAX}) {
    const Contents contents = Must(Read({{{"empty", id, {0}, ""},
                                          {"a", id, {64}, Pattern(34)},
                                          kPlain,
                                          {"b", id, {32}, Pattern(17)}}}));
    EXPECT_EQ(contents.tensors.at(0).range.bytes, 0U);
    EXPECT_EQ(contents.tensors.at(1).dtype, "OPAQUE");
    EXPECT_EQ(contents.tensors.at(1).range.bytes, 64U);
    EXPECT_EQ(contents.tensors.at(2).dtype, "F32");
    EXPECT_EQ(contents.tensors.at(3).range.bytes, 17U);
    EXPECT_THAT(contents.notes.at(0).message, HasSubstr(fmt::format("type {}", id)));
  }
  EXPECT_THAT(Read({.tensors = {kPlain, {"lost", 4, {32}, ""}}, .padded = true}),
              Refused("truncated"));
}

TEST(Gguf, TheContestedIdIsOpaqueWhereItsSizeIsNotThatOfQ2) {
  for (const size_t bytes : {20, 72, 200}) {
    const Contents contents = Must(Read({{{"t", 42, {256}, Pattern(bytes)}, kPlain}}));
    EXPECT_EQ(contents.tensors.at(0).dtype, bytes == 72 ? "Q2_0" : "OPAQUE");
  }
}

TEST(Gguf, ShapesAndOffsetsAreChecked) {
  EXPECT_THAT(Read({{{"t", 2, {32, 1}, Pattern(18)}}}), Refused("blocks hold 32"));
  EXPECT_THAT(Read({{{"t", 0, {1ULL << 32, 1ULL << 32}, ""}}}), Refused("overflows"));
  EXPECT_THAT(Read({{{"t", 0, {1ULL << 62}, ""}}}), Refused("does not fit F32"));
  EXPECT_THAT(Read({{{"t", 0, {1}, "abcd", UINT64_MAX - 31}}}), Refused("overflows"));
  EXPECT_THAT(Read({{{"t", 0, {9}, Pattern(32)}, kPlain}}), Refused("'t' overlaps"));
  EXPECT_THAT(Read({{kPlain, {"t", 0, {0}, "", 4096}}}), Refused("truncated: tensor 't'"));
}

TEST(Gguf, TensorsMayBeListedInAnyOrder) {
  const Contents contents = Must(Read({{{"b", 4, {8}, Pattern(32), 32}, {"a", 4, {8}, "abc", 0}}}));
  EXPECT_EQ(contents.tensors.at(0).range.bytes, 3U);
  EXPECT_EQ(contents.tensors.at(1).range.end(), contents.tensors.at(0).range.offset);
}

TEST(Gguf, TheAlignmentMustBeUsable) {
  for (const int32_t alignment : {0, 3, -32}) {
    EXPECT_THAT(Read({.metadata = {{"general.alignment", kI32, Bytes(alignment)}}}),
                Refused("general.alignment"));
  }
}

TEST(Gguf, ScalarsBecomePlainText) {
  const std::vector<std::pair<std::string, std::string>> by_type = {
      {"\xFF", "255"},
      {"\xFF", "-1"},
      {"\xFF\xFF", "65535"},
      {"\xFE\xFF", "-2"},
      {Bytes(UINT32_MAX), "4294967295"},
      {Bytes(-3), "-3"},
      {Bytes(1e-5F), "1e-05"},
      {"\1", "true"},
      {GgufString("é\"\xFF"), "é\"\\xff"},
      {GgufArray(0, 0, ""), "[]"},
      {Bytes(UINT64_MAX), "18446744073709551615"},
      {Bytes<int64_t>(-4), "-4"},
      {Bytes(0.1), "0.1"}};
  for (uint32_t type = 0; type < by_type.size(); ++type) {
    EXPECT_THAT(Must(Text(type, by_type[type].first)), testing::StrCaseEq(by_type[type].second));
  }
  EXPECT_THAT(Text(13, ""), Refused("unknown type 13"));
}

TEST(Gguf, ShortArraysBecomeJsonAndLongOnesASummary) {
  const auto text = [](uint32_t type, uint64_t count, const std::string& elements) {
    return Must(Text(kArray, GgufArray(type, count, elements)));
  };
  const std::string words = Repeated(GgufString("w"), 300);
  EXPECT_EQ(text(kI32, 2, Bytes(1, -2)), "[1, -2]");
  EXPECT_EQ(text(kF32, 2, Bytes(0.5F, -std::numeric_limits<float>::infinity())),
            R"([0.5, "-inf"])");
  EXPECT_EQ(text(kString, 2, GgufString("") + GgufString("\"\n")), R"(["", "\"\n"])");
  EXPECT_EQ(text(kArray, 2, GgufArray(kI32, 1, Bytes(7)) + GgufArray(kString, 300, words)),
            R"([[7], "array of 300 string"])");
  EXPECT_EQ(text(kI32, 257, Pattern(1028)), "array of 257 i32");
  EXPECT_EQ(text(kString, 3, Repeated(GgufString(std::string(5000, 'x')), 3)), "array of 3 string");
  EXPECT_EQ(text(kArray, 300, Repeated(GgufArray(kString, 300, words), 300)), "array of 300 array");
}

TEST(Gguf, ARepeatedKeyKeepsItsFirstValue) {
  const Contents contents =
      Must(Read({.metadata = {{"k", kI32, Bytes(1)}, {"k", kI32, Bytes(2)}}}));
  EXPECT_EQ(contents.metadata.at("k"), "1");
  EXPECT_EQ(contents.notes.at(0).topic, "repeated-key");
}

TEST(Gguf, APartSaysWhereItStandsInItsSet) {
  const auto part = [](uint16_t number, uint16_t count) {
    return Read({.metadata = {{"split.no", kU16, Bytes(number)},
                              {"split.count", kU16, Bytes(count)},
                              {"split.tensors.count", kI32, Bytes(9)}}});
  };
  const Contents contents = Must(part(1, 3));
  EXPECT_EQ(contents.split.value().number, 1U);
  EXPECT_EQ(contents.split.value().count, 3U);
  EXPECT_EQ(contents.split.value().total_tensors, 9U);
  EXPECT_FALSE(contents.metadata.contains("split.no"));
  EXPECT_FALSE(Must(part(0, 0)).split);
  EXPECT_FALSE(Must(part(0, 1)).split);
  EXPECT_THAT(part(3, 3), Refused("split.no"));
}

TEST(Gguf, CountsPastTheLimitsAreRefusedBeforeTheyAreUsed) {
  const std::string file = GgufFile{{kPlain}}.Encode();
  for (const size_t field : {8, 16, 24}) {  // Tensors, pairs and the length of a name.
    EXPECT_THAT(Parse(Patched(file, field, Bytes(1ULL << 60))), Refused("above the limit"));
  }
  EXPECT_THAT(Parse(Patched(file, 8, Bytes(formats::kMaxTensors))), Refused("truncated"));
  EXPECT_THAT(Read({{{"t", 24, std::vector<uint64_t>(32, 1), "x"}}}), IsOk());
  EXPECT_THAT(Read({{{"t", 24, std::vector<uint64_t>(33, 1), "x"}}}), Refused("rank is 33"));
  EXPECT_THAT(Text(kArray, GgufArray(kI32, 1ULL << 62, "")), Refused("length of an array"));
  EXPECT_THAT(Text(kString, Bytes(UINT64_MAX)), Refused("beyond 2^64"));
  const auto nested = [](size_t depth) {
    return Text(kArray, Repeated(GgufArray(kArray, 1, ""), depth - 1) + GgufArray(0, 0, ""));
  };
  EXPECT_THAT(nested(64), IsOk());
  EXPECT_THAT(nested(65), Refused("nesting"));
}

GgufFile AnyFile() {
  GgufFile file{.version = static_cast<uint32_t>(2 + Below(2))};
  if (Below(2) == 0) file.alignment = *rc::gen::element(1U, 8U, 24U, 64U);
  const std::vector<GgufFile::Pair> pairs = {
      {"number", kF32, Bytes(1.5F)},
      {"text", kString, GgufString("größe")},
      {"long", kArray, GgufArray(0, 260, Pattern(260))},
      {"nested", kArray, GgufArray(kArray, 1, GgufArray(kString, 1, GgufString("x")))}};
  for (const GgufFile::Pair& pair : pairs) {
    if (Below(2) == 0) file.metadata.push_back(pair);
  }
  for (size_t left = Below(4); left > 0; --left) {
    const Type& type = kTypes.at(Below(kTypes.size()));
    GgufFile::Tensor tensor{std::to_string(left) + std::string(Below(80), 'n'), type.id};
    uint64_t bytes = type.bytes;
    for (size_t n = Below(5); n > 0; --n) {
      bytes *= tensor.shape.emplace_back(*rc::gen::element(1, 1, 1, 2, 0));
    }
    if (type.block > 1) tensor.shape.push_back(type.block);
    tensor.bytes = Pattern(left + bytes).substr(left);
    file.tensors.push_back(std::move(tensor));
  }
  return file;
}

RC_GTEST_PROP(Gguf, WhatIsWrittenReadsBack, ()) {
  GgufFile written = AnyFile();
  written.padded = Below(2) == 0;
  const std::string file = written.Encode();
  const Contents read = Must(Parse(file));
  RC_ASSERT(KeepsTheContract(read, file.size()) && read.notes.empty());
  RC_ASSERT(read.metadata.size() == written.metadata.size() + (written.alignment ? 1 : 0));
  RC_ASSERT(read.tensors.size() == written.tensors.size());
  for (size_t i = 0; i < read.tensors.size(); ++i) {
    const formats::Tensor& tensor = read.tensors[i];
    RC_ASSERT(tensor.name == written.tensors[i].name);
    RC_ASSERT(tensor.shape == written.tensors[i].shape);
    RC_ASSERT(file.substr(tensor.range.offset, tensor.range.bytes) == written.tensors[i].bytes);
  }
}

RC_GTEST_PROP(Gguf, EveryTruncationIsAnError, ()) { CheckEveryTruncation(AnyFile().Encode()); }

RC_GTEST_PROP(Gguf, ADamagedByteNeverBreaksTheContract, ()) {
  CheckDamageToEveryByte(AnyFile().Encode());
}

}  // namespace
}  // namespace weightd::test
