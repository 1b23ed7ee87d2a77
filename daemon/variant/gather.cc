#include "daemon/variant/gather.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "common/base/dtype.h"

namespace weightd::variant {
namespace {

// Reading through a gap this wide costs about as much as another read.
constexpr uint64_t kWidestViewGap = 32 * kKiB;
constexpr uint64_t kTileElements = 4096;
constexpr size_t kWidestElement = 16;

// The first element of a box: its number in the tensor, and its byte offset in the source.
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
    const bool sparse = box_[slowest] > 1 && steps_[slowest] > layer + kWidestViewGap;
    if (sparse || span > SourceWindow::kBytes) return InHalves(corner, slowest, &Gatherer::ReadBox);
    fetched_ = TRY(window_.Fetch({transfer_.source_file, {corner.offset, span}}));
    fetched_offset_ = corner.offset;
    return CopyBox(corner);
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
    const std::byte* in = fetched_ + (corner.offset - fetched_offset_);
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
  const std::byte* fetched_ = nullptr;
  uint64_t fetched_offset_ = 0;
  std::array<std::byte, kTileElements * kWidestElement> row_;
};

}  // namespace

Status Gather(const Slice& slice, SourceWindow& window) { return Gatherer(slice, window).Run(); }

}  // namespace weightd::variant
