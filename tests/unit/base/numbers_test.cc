// Sizes, tensor geometry and frames, and the Result that carries their errors.
#include <memory>

#include "common/base/dtype.h"
#include "common/base/frame.h"
#include "common/base/size.h"
#include "tests/unit/support/results.h"

namespace weightd::test {
namespace {

using Numbers = std::vector<uint64_t>;

Result<std::unique_ptr<int>> Boxed(int number) {
  if (number < 0) return Fail(Code::kInvalid, "{} is negative", number);
  return std::make_unique<int>(number);
}

Result<int> Sum(int a, int b) {
  const std::unique_ptr<int> first = TRY(Boxed(a));
  return *first + *TRY(Boxed(b));
}

TEST(Result, TryYieldsTheValueOrReturnsTheFirstError) {
  EXPECT_EQ(Must(Sum(1, 2)), 3);
  EXPECT_THAT(Sum(1, -2), FailsWith(Code::kInvalid, "-2 is negative"));
  EXPECT_THAT(Sum(-1, -2), FailsWith(Code::kInvalid, "-1 is negative"));
}

TEST(Result, AboutNamesTheSubjectOfAnErrorOnly) {
  EXPECT_THAT(Sum(-1, 0).About("a.txt"), FailsWith(Code::kInvalid, "a.txt: -1 is negative"));
  EXPECT_EQ(Must(Sum(1, 0).About("a.txt")), 1);
}

TEST(Size, ReadsBinaryDecimalAndRelativeUnits) {
  const std::vector<std::pair<const char*, uint64_t>> cases = {
      {"0", 0},         {"4096", 4096},         {"7b", 7},
      {"8G", 8 * kGiB}, {"8Gi", 8 * kGiB},      {" 1.5 GiB ", 1536 * kMiB},
      {"2kb", 2000},    {"8GB", 8'000'000'000}, {"1T", kGiB << 10},
      {"50%", 500}};
  for (const auto& [text, bytes] : cases) EXPECT_EQ(Must(ParseSize(text, 1000)), bytes) << text;
}

TEST(Size, RefusesWhatIsNoSizeAndShowsOne) {
  for (const char* text : {"", "G", "-1", "1X", "1GG", "nan", "inf", "1e3", "1,5G", "8192P"}) {
    EXPECT_THAT(ParseSize(text, 1000), FailsWith(Code::kInvalid, "like 512MiB")) << text;
  }
}

TEST(Size, IsWrittenWithThreeDigits) {
  EXPECT_EQ(FormatSize(1023), "1023 B");
  EXPECT_EQ(FormatSize(1024), "1.00 KiB");
  EXPECT_EQ(FormatSize(10 * kMiB - 1), "10.0 MiB");
  EXPECT_EQ(FormatSize(100 * kMiB - 1), "100 MiB");
  EXPECT_EQ(FormatSize(1536 * kMiB), "1.50 GiB");
  EXPECT_EQ(FormatSize(UINT64_MAX), "16.0 EiB");
}

TEST(Size, ArithmeticDoesNotWrap) {
  EXPECT_TRUE((Range{4, 6}.FitsIn(10)));
  EXPECT_TRUE((Range{10, 0}.FitsIn(10)));
  EXPECT_FALSE((Range{4, 7}.FitsIn(10)));
  EXPECT_FALSE((Range{2, UINT64_MAX}.FitsIn(10)));
  EXPECT_EQ(DivideUp(UINT64_MAX, 2), 1ULL << 63);
  EXPECT_EQ(RoundUp(4097, 4096), 8192U);
  EXPECT_EQ(RoundUp(4096, 4096), 4096U);
  EXPECT_EQ(RoundDown(8191, 4096), 4096U);
  EXPECT_EQ(SubtractOrZero(1, 2), 0U);
  EXPECT_FALSE(CheckedMultiply(1ULL << 32, 1ULL << 32));
}

TEST(Dtype, OnlyPlainTypesHaveAnElementSize) {
  EXPECT_EQ(ElementBytes("BF16"), 2U);
  EXPECT_EQ(ElementBytes("F4"), 0U);
  EXPECT_EQ(ElementBytes(kOpaque), 0U);
  EXPECT_EQ(FindDtype("bf16"), nullptr);
}

TEST(Geometry, CountsScalarsEmptiesAndOverflows) {
  EXPECT_EQ(CountElements({}), 1U);
  EXPECT_EQ(CountElements(Numbers{3, 0, 5}), 0U);
  EXPECT_FALSE(CountElements(Numbers{1ULL << 32, 1ULL << 31}));
  EXPECT_FALSE(CountElements(Numbers{0, 1ULL << 40, 1ULL << 40}));
}

TEST(Geometry, PackedTypesMustFillWholeBlocks) {
  EXPECT_EQ(PackedBytes(*FindDtype("F6_E2M3"), Numbers{2, 6}), 9U);
  EXPECT_FALSE(PackedBytes(*FindDtype("F4"), Numbers{3}));
  EXPECT_FALSE(PackedBytes(*FindDtype("F64"), Numbers{1ULL << 60}));
}

TEST(Geometry, SpanFollowsTheStrides) {
  EXPECT_EQ(SpannedBytes(Numbers{2, 3}, Numbers{3, 1}, 4), 24U);
  EXPECT_EQ(SpannedBytes(Numbers{2, 3}, Numbers{10, 1}, 4), 52U);
  EXPECT_EQ(SpannedBytes(Numbers{9, 3}, Numbers{0, 1}, 4), 12U);
  EXPECT_EQ(SpannedBytes(Numbers{0, 3}, Numbers{3, 1}, 4), 0U);
  EXPECT_FALSE(SpannedBytes(Numbers{2, 2}, Numbers{1ULL << 62, 1ULL << 62}, 1));
}

TEST(Geometry, RowMajorIgnoresStridesThatAreNeverTaken) {
  EXPECT_EQ(RowMajorStrides(Numbers{2, 3, 4}), (Numbers{12, 4, 1}));
  EXPECT_EQ(RowMajorStrides(Numbers{2, 0, 4}), (Numbers{4, 4, 1}));
  EXPECT_TRUE(IsRowMajor(Numbers{2, 1, 4}, Numbers{4, 99, 1}));
  EXPECT_TRUE(IsRowMajor(Numbers{2, 0}, Numbers{7, 7}));
  EXPECT_FALSE(IsRowMajor(Numbers{2, 3}, Numbers{1, 2}));
}

TEST(Frame, StartsWithALittleEndianLength) {
  const std::string payload(0x0102, 'x');
  EXPECT_EQ(Frame(payload), std::string("\x02\x01\0\0", 4) + payload);
  EXPECT_EQ(Must(PayloadBytes({2, 1, 0, 0}, 0x0102)), 0x0102U);
  EXPECT_THAT(PayloadBytes({3, 1, 0, 0}, 0x0102), FailsWith(Code::kProtocol, "limit of 258"));
}

}  // namespace
}  // namespace weightd::test
