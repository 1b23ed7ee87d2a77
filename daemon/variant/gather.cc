#include "daemon/variant/gather.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "common/base/dtype.h"

namespace weightd::variant {
namespace {

// Reading through a gap this wide costs about as much as another read.
constexpr uint64_t kWidestCachedGap = 4 * kKiB;
constexpr uint64_t kWidestColdGap = 128 * kKiB;
constexpr uint64_t kTileElements = 4096;
constexpr size_t kWidestElement = 16;

// The first element of a box: its number in the tensor, and its byte offset in the source or,
// once the box is read, in the window.
struct Corner {
  uint64_t element;
  uint64_t offset;
};

template <size_t Width>
void PickOf(const std::byte* in, uint64_t step, uint64_t count, std::byte* out) {
  for (uint64_t i = 0; i < count; ++i) std::memcpy(out + i * Width, in + i * step, Width);
}

void Pick(uint64_t width, const std::byte* in, uint64_t step, uint64_t count, std::byte* out) {
  if (width == 1) return PickOf<1>(in, step, count, out);
  if (width == 2) return PickOf<2>(in, step, count, out);
  if (width == 4) return PickOf<4>(in, step, count, out);
  if (width == 8) return PickOf<8>(in, step, count, out);
  PickOf<kWidestElement>(in, step, count, out);
}

class Gatherer {
 public:
  Gatherer(const Slice& slice, SourceWindow& window)
      : slice_(slice),
        transfer_(*slice.transfer),
        window_(window),
        numbering_(RowMajorStrides(transfer_.shape)),
        steps_(transfer_.source_strides) {
    for (uint64_t& step : steps_) step *= transfer_.source_width;
  }

  // Takes the largest box that starts at the next element, until none is left.
  Status Run() {
    TRY(CacheDenseView());
    for (uint64_t next = slice_.first; next < slice_.end;) {
      size_t outer = 0;
      while (next % numbering_[outer] != 0 || numbering_[outer] > slice_.end - next) ++outer;
      box_ = transfer_.shape;
      std::fill_n(box_.begin(), outer, 1);
      box_[outer] =
          std::min(box_[outer] - IndexOf(next, outer), (slice_.end - next) / numbering_[outer]);
      Corner corner{next, transfer_.source_offset};
      for (size_t i = 0; i <= outer; ++i) corner.offset += IndexOf(next, i) * steps_[i];
      TRY(ReadBox(corner));
      next += box_[outer] * numbering_[outer];
    }
    return {};
  }

 private:
  // Each slice of a transposed matrix takes a little from all over it. A drive is slow at that, so
  // the first slice brings the whole into the page cache with long reads.
  Status CacheDenseView() {
    const uint64_t width = transfer_.source_width;
    const uint64_t count = transfer_.rows * transfer_.columns;
    const uint64_t span = *SpannedBytes(transfer_.shape, transfer_.source_strides, width);
    if (span / width > 2 * count || slice_.end - slice_.first == count) return {};
    widest_gap_ = kWidestCachedGap;
    for (uint64_t done = 0; slice_.first == 0 && done < span; done += SourceWindow::kBytes) {
      const Range next{transfer_.source_offset + done, std::min(span - done, SourceWindow::kBytes)};
      TRY(window_.Fetch({transfer_.source_file, next}, 0));
    }
    return {};
  }

  uint64_t IndexOf(uint64_t element, size_t dimension) const {
    return element / numbering_[dimension] % transfer_.shape[dimension];
  }

  Corner Advance(Corner corner, size_t dimension, uint64_t count) const {
    return {corner.element + count * numbering_[dimension],
            corner.offset + count * steps_[dimension]};
  }

  Status InHalves(Corner corner, size_t dimension, Status (Gatherer::*step)(Corner)) {
    const uint64_t size = box_[dimension];
    box_[dimension] = size / 2;
    TRY((this->*step)(corner));
    box_[dimension] = size - size / 2;
    TRY((this->*step)(Advance(corner, dimension, size / 2)));
    box_[dimension] = size;
    return {};
  }

  Status ReadBox(Corner corner) {
    uint64_t span = transfer_.source_width;
    size_t slowest = 0;  // The dimension that takes the longest steps through the source.
    for (size_t i = 0; i < box_.size(); ++i) {
      span += (box_[i] - 1) * steps_[i];
      if (box_[i] > 1 && (box_[slowest] == 1 || steps_[i] > steps_[slowest])) slowest = i;
    }
    const uint64_t layer = span - (box_[slowest] - 1) * steps_[slowest];
    const uint64_t step = steps_[slowest];
    // Layers that lie far apart are read one by one, and put side by side.
    const bool sparse = box_[slowest] > 1 && step > layer + widest_gap_;
    const uint64_t reads = sparse ? box_[slowest] : 1;
    const uint64_t bytes = sparse ? layer : span;
    if (reads * bytes > SourceWindow::kBytes) return InHalves(corner, slowest, &Gatherer::ReadBox);
    for (uint64_t i = 0; i < reads; ++i) {
      TRY(window_.Fetch({transfer_.source_file, {corner.offset + i * step, bytes}}, i * bytes));
    }
    steps_[slowest] = sparse ? layer : step;
    TRY(CopyBox({corner.element, 0}));
    steps_[slowest] = step;
    return {};
  }

  Status CopyBox(Corner corner) {
    if (!rows_are_packed() && *CountElements(box_) > kTileElements) {
      return InHalves(corner, std::ranges::max_element(box_) - box_.begin(), &Gatherer::CopyBox);
    }
    CopyRows(corner, 0);
    return {};
  }

  void CopyRows(Corner corner, size_t dimension) {
    const uint64_t count = box_[dimension];
    if (dimension + 1 < box_.size()) {
      for (uint64_t i = 0; i < count; ++i) CopyRows(Advance(corner, dimension, i), dimension + 1);
      return;
    }
    const std::byte* in = window_.data() + corner.offset;
    if (!rows_are_packed()) {
      Pick(transfer_.source_width, in, steps_.back(), count, row_.data());
      in = row_.data();
    }
    transfer_.Copy(in, count, slice_.AddressOf(corner.element));
  }

  bool rows_are_packed() const { return transfer_.source_strides.back() == 1; }

  const Slice& slice_;
  const Transfer& transfer_;
  SourceWindow& window_;
  std::vector<uint64_t> numbering_;
  std::vector<uint64_t> steps_;  // The source's strides, in bytes.
  std::vector<uint64_t> box_;    // The size of the box at hand.
  uint64_t widest_gap_ = kWidestColdGap;
  std::array<std::byte, kTileElements * kWidestElement> row_;
};

}  // namespace

Status Gather(const Slice& slice, SourceWindow& window) { return Gatherer(slice, window).Run(); }

}  // namespace weightd::variant
