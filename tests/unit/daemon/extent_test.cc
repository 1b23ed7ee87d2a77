#include "daemon/memory/extent.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <set>

#include "tests/unit/daemon/draw.h"

namespace weightd::test {
namespace {

using memory::Extent;
using memory::kSegmentBytes;
using memory::Layout;
using memory::Piece;

constexpr uint64_t kBlock = 2 * kMiB;

TEST(Layout, NoSegmentIsEmptyOrSpansTwoFiles) {
  const Layout layout({kSegmentBytes + 1, 0, kSegmentBytes});
  const std::vector<Extent> expected = {
      {0, {0, kSegmentBytes}}, {0, {kSegmentBytes, 1}}, {2, {0, kSegmentBytes}}};
  EXPECT_TRUE(std::ranges::equal(layout.segments(), expected));
}

TEST(Layout, CutsAtSegmentsAndAtTheEndOfTheFile) {
  const std::vector<Piece> pieces = Layout({1, kSegmentBytes + 9}).Cut({1, {5, UINT64_MAX}});
  ASSERT_EQ(pieces.size(), 2U);
  EXPECT_EQ(pieces[0].segment, 1U);
  EXPECT_EQ(pieces[0].extent, (Extent{1, {5, kSegmentBytes - 5}}));
  EXPECT_EQ(pieces[1].segment, 2U);
  EXPECT_EQ(pieces[1].extent, (Extent{1, {kSegmentBytes, 9}}));
}

TEST(Layout, WhatLiesOutsideTheFilesIsIgnored) {
  const Layout layout({100});
  for (const Extent outside : {Extent{1, {0, 1}}, Extent{0, {100, 1}}, Extent{0, {5, 0}},
                               Extent{0, {UINT64_MAX, UINT64_MAX}}}) {
    EXPECT_TRUE(layout.Cut(outside).empty());
    EXPECT_TRUE(layout.Cover({outside}).empty());
  }
}

TEST(Layout, CoverMergesNeighboursIntoOneRequest) {
  const std::vector<Piece> pieces =
      Layout({kSegmentBytes}).Cover({{0, {kBlock + 7, 1}}, {0, {3, 4}}, {0, {5, 9}}});
  ASSERT_EQ(pieces.size(), 1U);
  EXPECT_EQ(pieces[0].extent, (Extent{0, {0, 2 * kBlock}}));
}

RC_GTEST_PROP(Layout, CoverHoldsEachTouchedBlockOnceAndInOrder, ()) {
  const std::vector<uint64_t> sizes = {UpTo(50 * kMiB), UpTo(3) * kSegmentBytes, UpTo(kMiB)};
  const Layout layout(sizes);
  using Block = std::pair<uint32_t, uint64_t>;
  std::set<Block> touched;
  std::vector<Extent> extents(UpTo(8));
  for (auto& [file, range] : extents) {
    file = static_cast<uint32_t>(UpTo(2));
    range = {UpTo(sizes[file] + kMiB), UpTo(9) == 0 ? UINT64_MAX : UpTo(9 * kMiB)};
    const uint64_t bytes = std::min(range.bytes, SubtractOrZero(sizes[file], range.offset));
    for (uint64_t at = range.offset; at < range.offset + bytes; at = RoundUp(at + 1, kBlock)) {
      touched.emplace(file, RoundDown(at, kBlock));
    }
  }

  std::vector<Block> covered;
  for (const Piece& piece : layout.Cover(extents)) {
    const Extent segment = layout.segments()[piece.segment];
    const Range range = piece.extent.range;
    RC_ASSERT(piece.extent.file == segment.file);
    RC_ASSERT(segment.range.offset <= range.offset && range.end() <= segment.range.end());
    RC_ASSERT(range.end() % kBlock == 0 || range.end() == sizes[segment.file]);
    for (uint64_t at = range.offset; at < range.end(); at += kBlock)
      covered.emplace_back(segment.file, at);
  }
  RC_ASSERT(std::ranges::equal(covered, touched));
}

}  // namespace
}  // namespace weightd::test
