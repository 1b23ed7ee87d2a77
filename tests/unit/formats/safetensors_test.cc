#include "common/formats/safetensors.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "common/formats/detect.h"
#include "common/formats/limits.h"
#include "tests/unit/support/files.h"
#include "tests/unit/support/results.h"
#include "tests/unit/support/safetensors.h"

namespace weightd::test {
namespace {

using formats::Contents;
using formats::Reader;

// From the format's own table, not from ours.
const std::vector<std::pair<std::string, uint64_t>> kBits = {
    {"F4", 4},      {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"BOOL", 8},        {"U8", 8},
    {"I8", 8},      {"F8_E5M2", 8}, {"F8_E4M3", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8},
    {"F8_E8M0", 8}, {"I16", 16},    {"U16", 16},    {"F16", 16},        {"BF16", 16},
    {"I32", 32},    {"U32", 32},    {"F32", 32},    {"I64", 64},        {"U64", 64},
    {"F64", 64},    {"C64", 64}};

Result<Contents> Parse(std::string_view bytes) {
  const Reader reader(bytes);
  return TRY(formats::DetectFormat(reader))->parse(reader);
}

Result<Contents> ParseHeader(std::string_view header, size_t data_bytes = 0) {
  return Parse(RawSafetensors(header, Pattern(data_bytes)));
}

// A member of the header for a vector of bytes.
std::string Entry(std::string_view name, uint64_t begin, uint64_t end) {
  return fmt::format(R"("{}":{{"dtype":"U8","shape":[{}],"data_offsets":[{},{}]}})", name,
                     end - begin, begin, end);
}

auto Refused(std::string_view cause) { return FailsWith(Code::kBadFile, cause); }

TEST(Safetensors, KnowsTheWidthOfEveryDtype) {
  for (const auto& [dtype, bits] : kBits) {
    const Contents contents = Must(Parse(Safetensors({{"t", dtype, {2, 4}, Pattern(bits)}})));
    EXPECT_EQ(contents.tensors.at(0).dtype, dtype);
    EXPECT_THAT(Parse(Safetensors({{"t", dtype, {2, 4}, Pattern(bits + 1)}})),
                Refused(fmt::format("needs {} bytes", bits)));
  }
}

TEST(Safetensors, AnUnknownDtypeIsServedAsBytesWithANote) {
  const Contents contents = Must(Parse(Safetensors({{"t", "f32", {9}, "abc"}})));
  EXPECT_EQ(contents.tensors.at(0).dtype, "OPAQUE");
  EXPECT_EQ(contents.tensors.at(0).range.bytes, 3U);
  EXPECT_THAT(contents.notes.at(0).message, testing::HasSubstr("'f32'"));
}

TEST(Safetensors, AShapeMustNeitherOverflowNorSplitAByte) {
  EXPECT_THAT(Parse(Safetensors({{"t", "F4", {3}, "ab"}})), Refused("whole number of bytes"));
  EXPECT_THAT(Parse(Safetensors({{"t", "F6_E2M3", {2}, "ab"}})), Refused("whole number of bytes"));
  EXPECT_THAT(Parse(Safetensors({{"t", "U8", {1ULL << 32, 1ULL << 32}, ""}})), Refused("overflow"));
  EXPECT_THAT(Parse(Safetensors({{"t", "F64", {1ULL << 61}, ""}})), Refused("tensor 't'"));
}

TEST(Safetensors, ScalarsEmptyTensorsAndEmptyModelsAreValid) {
  EXPECT_EQ(Must(Parse(Safetensors({{"t", "F32", {}, "abcd"}}))).tensors.at(0).range.bytes, 4U);
  const std::string header =
      "{" + Entry("a", 0, 4) + "," + Entry("first", 0, 0) + "," + Entry("last", 4, 4) + "}";
  EXPECT_EQ(Must(ParseHeader(header, 4)).tensors.size(), 3U);
  EXPECT_TRUE(Must(ParseHeader("{}")).tensors.empty());
}

TEST(Safetensors, OnlyWhitespaceMaySurroundTheHeader) {
  EXPECT_THAT(ParseHeader(" \t\r\n{} \t\r\n"), IsOk());
  EXPECT_THAT(ParseHeader(std::string(5000, ' ') + "{}"), IsOk());
  for (const std::string& header : {std::string("{}\0\0", 4), std::string("{}{}")}) {
    EXPECT_THAT(ParseHeader(header), Refused("not valid JSON"));
  }
}

TEST(Safetensors, TheHeaderMustFitTheLimitAndTheFile) {
  // The lengths are 100,000,001 and 100,000,000.
  EXPECT_THAT(Parse({"\x01\xE1\xF5\x05\0\0\0\0{}", 10}), Refused("limit of 100000000"));
  EXPECT_THAT(Parse({"\x00\xE1\xF5\x05\0\0\0\0{}", 10}), Refused("truncated: the header"));
}

TEST(Safetensors, TensorsComeInFileOrderAtUnroundedOffsets) {
  const std::string header = "{" + Entry("b", 3, 5) + "," + Entry("a", 0, 3) + "}";
  ASSERT_NE(header.size() % 8, 0U);
  const Contents contents = Must(ParseHeader(header, 5));
  EXPECT_EQ(contents.tensors.at(0).name, "a");
  EXPECT_EQ(contents.tensors.at(1).range, (Range{8 + header.size() + 3, 2}));
}

TEST(Safetensors, HolesOverlapsAndAliasesAreRefused) {
  const std::string first = "{" + Entry("a", 0, 4) + ",";
  EXPECT_THAT(ParseHeader("{" + Entry("a", 1, 4) + "}", 4), Refused("'a' follows a hole"));
  EXPECT_THAT(ParseHeader(first + Entry("b", 5, 8) + "}", 8), Refused("'b' follows a hole"));
  EXPECT_THAT(ParseHeader(first + Entry("b", 3, 8) + "}", 8), Refused("'b' overlaps"));
  EXPECT_THAT(ParseHeader(first + Entry("b", 0, 4) + "}", 4), Refused("'b' overlaps"));
}

TEST(Safetensors, AnOffsetNearTwoToThe64DoesNotWrap) {
  EXPECT_THAT(
      ParseHeader(R"({"t":{"dtype":"X","shape":[],"data_offsets":[0,18446744073709551615]}})"),
      Refused("beyond 2^64"));
}

TEST(Safetensors, TrailingBytesAreAcceptedWithANote) {
  const Contents contents = Must(Parse(Safetensors({{"t"}}) + "xyz"));
  EXPECT_EQ(contents.notes.at(0).topic, "trailing-bytes");
  EXPECT_THAT(contents.notes.at(0).message, testing::HasSubstr("3 bytes"));
}

TEST(Safetensors, MetadataIsAMapOfStringsAnywhereInTheHeader) {
  const Contents contents = Must(ParseHeader(
      "{" + Entry("a", 0, 1) + R"(,"__metadata__":{"shape":"é","k":""},)" + Entry("b", 1, 2) + "}",
      2));
  EXPECT_EQ(contents.metadata, (formats::Metadata{{"shape", "é"}, {"k", ""}}));
  EXPECT_EQ(contents.tensors.size(), 2U);
  for (const std::string value : {"null", "{}"}) {
    EXPECT_TRUE(Must(ParseHeader(R"({"__metadata__":)" + value + "}")).tensors.empty());
  }
  for (const std::string value : {"1", "[]", R"({"k":1})", R"({"k":null})", R"({"k":{}})"}) {
    EXPECT_THAT(ParseHeader(R"({"__metadata__":)" + value + "}"), Refused("is not a")) << value;
  }
}

TEST(Safetensors, UnknownFieldsAreIgnoredAndEscapesAreDecoded) {
  const Contents contents = Must(ParseHeader(
      R"({"\ud83d\ude00\n\u0000":{"shape":[2],"x":[7,{"shape":[9]}],"data_offsets":[0,2],)"
      R"("y":{"dtype":1},"dtype":"U8"}})",
      2));
  EXPECT_EQ(contents.tensors.at(0).name, std::string("😀\n\0", 6));
  EXPECT_EQ(contents.tensors.at(0).shape, std::vector<uint64_t>{2});
}

TEST(Safetensors, AMalformedEntryIsNamedWithItsFault) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"null", "'t' is not a JSON object"},
      {R"({"shape":[],"data_offsets":[0,1]})", "'t' has no dtype"},
      {R"({"dtype":"U8","data_offsets":[0,1]})", "'t' has no shape"},
      {R"({"dtype":"U8","shape":[]})", "'t' has no data_offsets"},
      {R"({"dtype":8})", "dtype of tensor 't' is not a string"},
      {R"({"shape":1})", "shape of tensor 't' is not an array"},
      {R"({"shape":[],"shape":[]})", "given twice"},
      {R"({"shape":[-1]})", "whole numbers"},
      {R"({"shape":[1.0]})", "whole numbers"},
      {R"({"shape":[[1]]})", "whole numbers"},
      {R"({"shape":[18446744073709551616]})", "whole numbers"},
      {R"({"dtype":"U8","shape":[],"data_offsets":[1]})", "not [begin, end]"},
      {R"({"dtype":"U8","shape":[],"data_offsets":[1,0]})", "not [begin, end]"},
      {"{\"dtype\":\"\xFF\"}", "not valid JSON"},
      {R"({"x":)" + std::string(10'000, '['), "not valid JSON"}};
  for (const auto& [entry, fault] : cases) {
    EXPECT_THAT(ParseHeader(R"({"t":)" + entry + "}", 1), Refused(fault)) << entry;
  }
}

TEST(Safetensors, RankAndNameLengthHaveStatedLimits) {
  TensorSpec tensor{std::string(formats::kMaxNameBytes, 'n'), "U8",
                    std::vector<uint64_t>(formats::kMaxRank, 1), "x"};
  EXPECT_THAT(Parse(Safetensors({tensor})), IsOk());
  EXPECT_THAT(Parse(Safetensors({{tensor.name + "n"}})), Refused("name is 65537"));
  tensor.shape.push_back(1);
  EXPECT_THAT(Parse(Safetensors({tensor})), Refused("rank is 33"));
}

TEST(Safetensors, OtherFilesAreNotMistakenForIt) {
  EXPECT_THAT(Parse(""), Refused("empty"));
  EXPECT_THAT(Parse(R"({"text":{"that has a brace at byte 8":1}})"), Refused("this is text"));
}

TEST(Reader, AFileThatShrinksIsAnError) {
  const TempFolder folder;
  const os::File file = Must(os::File::Open(folder.Write("file", "0123")));
  EXPECT_THAT(Reader(file, 10).Read({0, 10}, "all"), Refused("truncated while being read"));
}

size_t Below(size_t bound) { return *rc::gen::resize(100, rc::gen::inRange<size_t>(0, bound)); }

std::vector<TensorSpec> AnyTensors() {
  std::vector<TensorSpec> tensors;
  for (size_t left = Below(5); left > 0; --left) {
    const auto& [dtype, element_bits] = kBits.at(Below(kBits.size()));
    TensorSpec tensor{std::to_string(left), dtype, {}};
    for (size_t n = Below(6); n > 0; --n) tensor.name += static_cast<char>(Below(128));
    if (element_bits < 8) tensor.shape.push_back(4);
    for (size_t n = Below(4); n > 0; --n) tensor.shape.push_back(Below(4));
    uint64_t bits = element_bits;
    for (const uint64_t dimension : tensor.shape) bits *= dimension;
    tensor.bytes = Pattern(left + bits / 8).substr(left);
    tensors.push_back(std::move(tensor));
  }
  return tensors;
}

RC_GTEST_PROP(Safetensors, WhatIsWrittenReadsBack, ()) {
  const std::vector<TensorSpec> written = AnyTensors();
  const std::string file = Safetensors(written, Below(9));
  const Contents read = Must(Parse(file));
  RC_ASSERT(read.notes.empty() && read.tensors.size() == written.size());
  for (size_t i = 0; i < written.size(); ++i) {
    const formats::Tensor& tensor = read.tensors[i];
    RC_ASSERT(tensor.name == written[i].name);
    RC_ASSERT(tensor.dtype == written[i].dtype);
    RC_ASSERT(tensor.shape == written[i].shape);
    RC_ASSERT(file.substr(tensor.range.offset, tensor.range.bytes) == written[i].bytes);
  }
}

RC_GTEST_PROP(Safetensors, EveryTruncationIsAnError, ()) {
  std::string file = Safetensors(AnyTensors());
  while (!file.empty()) {
    file.pop_back();
    RC_ASSERT(testing::Value(Parse(file), Refused(file.size() < 8 ? "" : "truncated")));
  }
}

RC_GTEST_PROP(Safetensors, ADamagedByteNeverLeadsOutsideTheFile, ()) {
  const std::string file = Safetensors(AnyTensors());
  for (size_t at = 0; at < std::min<size_t>(file.size(), 300); ++at) {
    std::string damaged = file;
    damaged[at] = static_cast<char>(damaged[at] ^ (1 << at % 5));
    const Result<Contents> contents = Parse(damaged);
    if (!contents.ok()) continue;
    for (const auto& tensor : contents->tensors) RC_ASSERT(tensor.range.FitsIn(file.size()));
  }
}

}  // namespace
}  // namespace weightd::test
